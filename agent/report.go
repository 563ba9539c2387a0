package agent

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"time"

	"panacea/agent/probe"
	"panacea/internal/fleet"
	"panacea/internal/sleep"
	"panacea/internal/wire"
)

// minReportInterval coalesces a burst of changes, such as many instances starting, into few reports.
const minReportInterval = 10 * time.Millisecond

// A sampleBatch has the samples of one tick, keyed by the probe of each run.
type sampleBatch struct {
	time    time.Time
	samples map[*probe.Service]*fleet.Sample
	problem string
}

// reportChanges has its own goroutine, since reading a thrashing process can block the sampler.
func (a *Agent) reportChanges(ctx context.Context) {
	for {
		select {
		case <-a.changes:
			a.publishReport(nil, false)
			sleep.For(ctx, minReportInterval)
		case <-ctx.Done():
			return
		}
	}
}

func (a *Agent) reportSamples(ctx context.Context) {
	var host probe.Host
	ticker := time.NewTicker(wire.ReportInterval)
	defer ticker.Stop()
	for {
		r := a.sampleInstances(&host)
		a.lastBatch.Store(r)
		a.publishReport(r.samples, false)
		a.retryStateFlush()
		a.rotateLogs()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (a *Agent) sampleInstances(host *probe.Host) *sampleBatch {
	r := &sampleBatch{time: time.Now(), samples: map[*probe.Service]*fleet.Sample{}}
	if err := host.Refresh(r.time); err != nil {
		r.problem = "sample: " + err.Error()
		return r
	}
	for _, in := range *a.instances.Load() {
		state := in.snapshot()
		if state.phase != wire.Running || state.removed {
			continue
		}
		if sample, ok := state.probe.Sample(host, state.config); ok {
			state.heap.applyToSample(&sample, r.time)
			r.samples[state.probe] = &sample
		}
	}
	return r
}

func (a *Agent) retryStateFlush() {
	if a.store.lastWriteError() != nil {
		a.store.flush()
	}
}

func (a *Agent) rotateLogs() {
	for _, in := range *a.instances.Load() {
		state := in.snapshot()
		if state.config.Process == nil && state.config.Commands == nil {
			continue
		}
		if err := rotateLog(a.store.dir, in.name, state.record); err != nil {
			in.log.Warn("cannot rotate the log", "error", err)
		}
	}
}

func (a *Agent) publishReport(samples map[*probe.Service]*fleet.Sample, leaving bool) {
	a.publishMu.Lock()
	defer a.publishMu.Unlock()
	host, problem := *a.host.Load(), a.lastBatch.Load().problem
	if host == "" {
		return
	}
	if err := a.store.lastWriteError(); err != nil {
		problem = "save state: " + err.Error()
	}
	a.seq++
	report := wire.Report{Session: a.session, Seq: a.seq, Leaving: leaving}
	instances := *a.instances.Load()
	// The controller would start a stopped instance if that were reported before the running ones.
	allKnown := !slices.ContainsFunc(instances, func(in *instance) bool { return !in.snapshot().known })
	for _, in := range instances {
		state := in.snapshot()
		if !state.known || !allKnown && state.phase == wire.Stopped {
			continue
		}
		_, heapProblem := state.heap.latestUse(time.Time{})
		reported := wire.Instance{
			Name: in.name, Pool: state.config.Pool, Type: state.config.Type, Previous: state.Previous,
			Phase: state.phase, Run: state.Run, Sample: samples[state.probe], LastEnd: state.LastEnd,
			Problem: cmp.Or(state.problem, problem, heapProblem, state.Service.Warning),
			Removed: state.removed, Findings: state.probe.Findings(),
			StopTimeoutMillis: state.StopTimeout.Std().Milliseconds(),
		}
		if state.Worker {
			reported.Worker = true
			reported.Health, reported.HealthError = cmp.Or(state.health.state, fleet.Unchecked), state.health.lastError
		} else {
			reported.Address = net.JoinHostPort(cmp.Or(state.config.Host, host), strconv.Itoa(state.effectivePort()))
		}
		report.Instances = append(report.Instances, reported)
	}
	a.publish(report)
}
