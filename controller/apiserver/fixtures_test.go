package apiserver

import (
	"log/slog"
	"testing"

	"panacea/controller/events"
	"panacea/controller/pool"
	"panacea/controller/registry"
	"panacea/controller/store"
	"panacea/internal/pki"
	"panacea/internal/testutil"
	"panacea/rejuvenation"
)

// newTestHandlers returns handlers on a new store and certificate authority, with no pools.
func newTestHandlers(t *testing.T) *handlers {
	directory, logger := t.TempDir(), slog.New(slog.DiscardHandler)
	disk, err := store.Open(directory)
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, disk.Close()) })
	authority, err := pki.CreateOrOpen(pki.Dir(directory), "test")
	testutil.Must(t, err)
	return &handlers{Options{
		Site: "test", Logger: logger, Pools: new(pool.Set), Store: disk, Authority: authority,
		Events: events.NewLog("test", logger, nil), Registry: registry.New(),
	}}
}

// newTestPool stores instances, and loads their pool from disk.
func newTestPool(t *testing.T, h *handlers, disk pool.Store, name string, instances ...rejuvenation.Instance) *pool.Pool {
	testutil.Must(t, h.Store.SavePool(name, rejuvenation.Changes{Instances: instances}))
	p, err := pool.New(name, pool.Dependencies{Store: disk, Events: h.Events, Sessions: h.Registry, Authority: h.Authority, Logger: h.Logger})
	testutil.Must(t, err)
	return p
}
