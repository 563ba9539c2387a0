// Package agent monitors a machine's services, reports their state, and starts and stops them.
//
// Services never depend on the agent. They outlive it, and the next agent adopts them and completes any
// command that was in progress.
package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"panacea/agent/proc"
	"panacea/internal/config"
	"panacea/internal/sleep"
	"panacea/internal/wire"
)

// Agent supervises the instances of one config.
type Agent struct {
	store *store
	log   *slog.Logger

	session string
	changes chan struct{}
	reloads chan reloadRequest
	// instances is in config order. The slice is copy-on-write.
	instances atomic.Pointer[[]*instance]
	host      atomic.Pointer[string]
	lastBatch atomic.Pointer[sampleBatch]
	ports     portRegistry

	publishMu sync.Mutex
	publish   func(wire.Report)
	seq       uint64
}

type reloadRequest struct {
	instances []config.Instance
	done      chan struct{}
}

// Open locks a data dir and reads its state. Close releases it.
func Open(dataDir string, log *slog.Logger) (*Agent, error) {
	store, err := openStore(dataDir, log)
	if err != nil {
		return nil, err
	}
	a := &Agent{
		store: store, log: log, session: rand.Text(),
		changes: make(chan struct{}, 1), reloads: make(chan reloadRequest),
	}
	a.instances.Store(new([]*instance))
	a.ports.instances = &a.instances
	a.host.Store(new(string))
	a.lastBatch.Store(&sampleBatch{time: time.Now()})
	return a, nil
}

// Close releases the data dir, after Run has returned.
func (a *Agent) Close() { a.store.close() }

// Run supervises instances until ctx ends, and leaves their services running. It passes reports to
// publish, one at a time, once SetHost has been called; publish must not block.
func (a *Agent) Run(ctx context.Context, instances []config.Instance, publish func(wire.Report)) {
	a.publish = publish
	reconciler := newReconciler(a)
	reconciler.applyConfig(ctx, instances)
	reportCtx, stopReports := context.WithCancel(context.WithoutCancel(ctx))
	var reporters sync.WaitGroup
	reporters.Go(func() { a.reportSamples(reportCtx) })
	reporters.Go(func() { a.reportChanges(reportCtx) })
	reconciler.run(ctx)
	for _, in := range *a.instances.Load() {
		<-in.done
	}
	stopReports()
	reporters.Wait()
	a.publishReport(nil, true)
}

// Reload replaces the instances of a running agent. Limits apply immediately, and other settings from an
// instance's next run. A process that is missing from instances is drained and stopped; with other
// drivers the service keeps running unsupervised. Reload does not wait for the stop.
func (a *Agent) Reload(ctx context.Context, instances []config.Instance) {
	r := reloadRequest{instances, make(chan struct{})}
	select {
	case a.reloads <- r:
		<-r.done
	case <-ctx.Done():
	}
}

// HandleCommand passes command to the instance that it names, and never blocks.
func (a *Agent) HandleCommand(command wire.Command) {
	for _, in := range *a.instances.Load() {
		if in.name == command.Instance {
			in.enqueueCommand(command)
		}
	}
}

// SetHost sets the host at which the balancer reaches instances whose config has no host.
func (a *Agent) SetHost(host string) {
	a.host.Store(&host)
	a.ReportNow()
}

// ReportNow requests a report before the next sample.
func (a *Agent) ReportNow() {
	select {
	case a.changes <- struct{}{}:
	default:
	}
}

// StopAll stops the process instances of an agent that has exited, and deletes all instance records. It
// finds the processes even if the state file is lost.
func StopAll(ctx context.Context, dataDir string) error {
	a, err := Open(dataDir, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer a.Close()
	records := a.store.copyRecords()
	for _, name := range listLoggedInstances(a.store.dir) {
		if _, known := records[name]; !known {
			records[name] = record{Target: processTarget, StopTimeout: config.DefaultStopTimeout}
		}
	}
	names := slices.Sorted(maps.Keys(records))
	rotationCtx, stopRotation := context.WithCancel(ctx)
	var rotator sync.WaitGroup
	defer rotator.Wait()
	defer stopRotation()
	rotator.Go(func() {
		for sleep.For(rotationCtx, wire.ReportInterval) { // a worker's stop can be long
			for name, r := range records {
				_ = rotateLog(a.store.dir, name, r) // retried in the next iteration
			}
		}
	})
	errs := make([]error, len(names))
	var stops sync.WaitGroup
	for i, name := range names {
		stops.Go(func() { errs[i] = a.newRemovedInstance(name, records[name]).remove(ctx) })
	}
	stops.Wait()
	return errors.Join(errs...)
}

// KillAll sends SIGKILL to the process instances in dataDir. It takes no lock, so it can run during
// StopAll.
func KillAll(ctx context.Context, dataDir string) error {
	dataDir, err := filepath.EvalSymlinks(dataDir)
	for _, name := range listLoggedInstances(dataDir) {
		err = errors.Join(err, proc.Tag(config.InstanceLog(dataDir, name)).Kill(ctx))
	}
	return err
}
