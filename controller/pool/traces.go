package pool

import (
	"context"
	"maps"
	"slices"
	"time"

	"panacea/controller/history"
	"panacea/controller/store"
)

// maxFlushes limits the live traces in one write, to spread out runs that started together.
const maxFlushes = 100

// runHistory loads and stores traces outside the pool's goroutine, so that they delay no decision.
func (p *Pool) runHistory(ctx context.Context) {
	stored := p.loadLiveTraces()
	p.callIfRunning(func() { p.resumeTraces(stored) })
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	failing := false
	for stopping := false; !stopping; {
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
		stopping = ctx.Err() != nil
		var traces []*history.Trace
		var ended int
		p.callIfRunning(func() { traces, ended = p.collectTracesToSave(stopping) })
		p.learnFromTraces(traces, stopping)
		if len(traces) == 0 {
			continue
		}
		err := p.deps.Store.SaveTraces(p.name, traces)
		if err != nil && !failing {
			p.deps.Logger.Warn("cannot store run traces; they are dropped", "pool", p.name, "error", err)
		}
		failing = err != nil
		p.callIfRunning(func() { p.unsaved = p.unsaved[ended:] })
	}
}

// collectTracesToSave returns the ended traces followed by the live ones that are due, and the number of ended
// ones.
func (p *Pool) collectTracesToSave(all bool) (traces []*history.Trace, ended int) {
	now := time.Now()
	traces = slices.Clone(p.unsaved)
	for _, w := range p.instances {
		if all && w.trace != nil || len(traces) < maxFlushes && w.isFlushDue(now) {
			traces, w.flushedAt = append(traces, w.trace.Clone()), now
		}
	}
	return traces, len(p.unsaved)
}

func (p *Pool) queueTrace(trace *history.Trace) {
	if len(p.unsaved) < store.MaxCensoredRuns+store.MaxFailedRuns {
		p.unsaved = append(p.unsaved, trace)
	}
}

// mergeWithStored returns the stored runs, followed by those of recent that are not among them.
func (p *Pool) mergeWithStored(recent []*history.Trace) ([]*history.Trace, error) {
	stored, err := p.deps.Store.EndedTraces(p.name)
	// A run may have been stored in between.
	labels := make(map[string]bool, len(stored))
	for _, trace := range stored {
		labels[trace.Label()] = true
	}
	return append(stored, slices.DeleteFunc(recent, func(t *history.Trace) bool { return labels[t.Label()] })...), err
}

func (p *Pool) loadLiveTraces() []*history.Trace {
	traces, err := p.deps.Store.LiveTraces(p.name)
	if err != nil {
		p.deps.Logger.Warn("cannot load run traces; forecasts restart without history", "pool", p.name, "error", err)
	}
	return traces
}

// resumeTraces gives each live run its stored trace, and ends the traces of other runs.
func (p *Pool) resumeTraces(traces []*history.Trace) {
	for _, trace := range traces {
		if w := p.instances[trace.Instance]; w != nil && w.Run == trace.Run {
			w.trace, w.flushedAt = trace, time.Now()
		} else {
			trace.Ended = true
			p.unsaved = append(p.unsaved, trace)
		}
	}
	p.historyRead = true
}

// ListTraces returns the pool's past runs in the order in which they ended, and then the live ones.
func (p *Pool) ListTraces() ([]*history.Trace, error) {
	var recent []*history.Trace
	err := p.call(func() {
		recent = slices.Clone(p.unsaved)
		for _, id := range slices.Sorted(maps.Keys(p.instances)) {
			if trace := p.instances[id].trace; trace != nil {
				recent = append(recent, trace.Clone())
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return p.mergeWithStored(recent)
}

// ListLiveTraces returns the trace of the current run of instance id, if it has one.
func (p *Pool) ListLiveTraces(id string) (traces []*history.Trace, err error) {
	err = p.call(func() {
		if w := p.instances[id]; w != nil && w.trace != nil {
			traces = append(traces, w.trace.Clone())
		}
	})
	return traces, err
}

// ListEndedTraces returns the past runs of instance id, in the order in which they ended.
func (p *Pool) ListEndedTraces(id string) ([]*history.Trace, error) {
	var unsaved []*history.Trace
	if err := p.call(func() { unsaved = slices.Clone(p.unsaved) }); err != nil {
		return nil, err
	}
	traces, err := p.mergeWithStored(unsaved)
	return slices.DeleteFunc(traces, func(t *history.Trace) bool { return t.Instance != id }), err
}
