package pool

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"panacea/controller/registry"
	"panacea/controller/store"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/testutil"
	"panacea/internal/wire"
	"panacea/lb"
)

// fakeSite implements every dependency of a pool except the store. It has no agents and accepts every command.
type fakeSite struct{ events chan fleet.Event }

func (fakeSite) Publish(fleet.Event)                       {}
func (fakeSite) Send(string, wire.Command) error           { return nil }
func (fakeSite) Revoke(string) error                       { return nil }
func (fakeSite) Agents() []pki.Member                      { return nil }
func (fakeSite) Revoked(string) bool                       { return false }
func (fakeSite) RestoredAt() time.Time                     { return time.Time{} }
func (fakeSite) IssueToken(pki.Invitation) (string, error) { return "", errors.ErrUnsupported }

func (s fakeSite) Record(events ...fleet.Event) {
	for _, event := range events {
		select {
		case s.events <- event:
		default:
		}
	}
}

func newDependencies(disk Store) Dependencies {
	return Dependencies{
		Store: disk, Events: fakeSite{}, Agents: fakeSite{}, Sessions: registry.New(), Authority: fakeSite{},
		Logger: slog.New(slog.DiscardHandler),
	}
}

func openStore(t testing.TB) *store.Store {
	disk, err := store.Open(t.TempDir())
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, disk.Close()) })
	return disk
}

// loadPoolConfig returns the config of pool "web" with the given YAML keys.
func loadPoolConfig(t testing.TB, keys string) config.Pool {
	path := filepath.Join(t.TempDir(), "controller.yaml")
	testutil.Must(t, os.WriteFile(path, fmt.Appendf(nil, "site: test\npools: [{name: web, listen: ':80', %s}]", keys), 0o600))
	c, err := config.LoadController(path)
	testutil.Must(t, err)
	return c.Pools[0]
}

// runInline is the owner of a pool whose goroutine is not started, and which the test steps itself.
func runInline(apply func()) { apply() }

// idleBalancer observes every target as healthy and without traffic.
type idleBalancer struct{ targets []lb.Target }

func (b *idleBalancer) Route(r lb.Routing) { b.targets = r.Targets }
func (b *idleBalancer) Close() error       { return nil }

func (b *idleBalancer) Observe() lb.Observation {
	observation := lb.Observation{Targets: map[string]lb.TargetObservation{}}
	for _, t := range b.targets {
		observation.Targets[t.ID] = lb.TargetObservation{Run: t.Run, Health: fleet.Healthy, Drained: t.Mode == lb.Drain}
	}
	return observation
}

// reportRunning enqueues a sample for each of instanceCount running instances of agent "vm".
func reportRunning(p *Pool, instanceCount int, startedAt time.Time) {
	for i := range instanceCount {
		name := fmt.Sprint("web", i)
		p.inbox.put("vm/"+name, receivedReport{time.Now(), wire.Instance{
			Name: name, Address: name + ":80", Phase: wire.Running,
			Run: fleet.RunID{PID: i + 1, Started: startedAt.UnixMilli()}, Sample: &fleet.Sample{Time: time.Now()},
		}})
	}
}
