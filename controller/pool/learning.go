package pool

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"panacea/controller/history"
	"panacea/controller/store"
	"panacea/internal/fleet"
	"panacea/predictor"
	"panacea/predictor/online"
)

const (
	onlineModels store.Bucket[online.PoolModel] = "experience"
	// modelSaveInterval is how long run summaries that changed no prior may stay unstored.
	modelSaveInterval = time.Minute
)

// learning holds a pool's online model. It is updated outside the pool's goroutine, so that it delays no decision.
type learning struct {
	// published is a copy of PoolModel for readers, which do not wait for the store.
	published atomic.Pointer[online.PoolModel]

	// mu serializes learn and ResetLearning. The pool's goroutine never takes it.
	mu sync.Mutex
	online.PoolModel
	// storeBy is when the changes must be stored, or zero if there are none.
	storeBy time.Time
}

func (l *learning) scheduleSave(storeBy time.Time) {
	if l.storeBy.IsZero() || storeBy.Before(l.storeBy) {
		l.storeBy = storeBy
	}
}

// loadLearning loads the online model. An unreadable one is discarded, since it can be learned again.
func (p *Pool) loadLearning() {
	stored, err := onlineModels.Get(p.deps.Store, p.name)
	if err == nil && stored.Version > online.Version {
		err = fmt.Errorf("it was stored by a newer Panacea, in version %d", stored.Version)
	}
	if err != nil {
		p.deps.Events.Record(fleet.Event{Kind: fleet.EventLearned, Pool: p.name, Warning: true, Message: "cannot load the pool's learned model, so it is discarded: " + err.Error()})
		stored = online.PoolModel{}
	}
	p.learning.PoolModel, p.prior = stored, stored.Prior
	if p.learning.RecordTotals(p.getTotals()) {
		p.learning.scheduleSave(time.Now().Add(modelSaveInterval))
	}
	p.learning.published.Store(new(p.learning.PoolModel))
}

// learnFromTraces adds the traces that are about to be stored to the online model.
func (p *Pool) learnFromTraces(traces []*history.Trace, stopping bool) {
	l, now := &p.learning, time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	var events []fleet.Event
	for _, trace := range traces {
		if !trace.Ended && !l.IsTracking(trace.Label()) {
			continue
		}
		summary, ok := predictor.SummarizeRun(trace.ToRun())
		if !ok {
			continue
		}
		summary.Live = !trace.Ended
		events = append(events, l.Add(summary)...)
		l.scheduleSave(now.Add(modelSaveInterval))
	}
	if l.RecordTotals(p.getTotals()) {
		l.DropLostRuns(p.findLiveRuns())
		l.scheduleSave(now)
	}
	if len(events) > 0 {
		l.scheduleSave(now)
	}
	if !l.storeBy.IsZero() && (stopping || !now.Before(l.storeBy)) {
		if err := p.storeLearning(); err != nil {
			p.deps.Logger.Warn("cannot store the pool's learned model; the write will be retried", "pool", p.name, "error", err)
		}
	}
	l.published.Store(new(l.PoolModel))
	// After the write, so that no event reports a change that a crash could still lose.
	if len(events) > 0 {
		p.applyPrior(events...)
	}
}

// storeLearning requires p.learning.mu. After a failure, learnFromTraces retries.
func (p *Pool) storeLearning() error {
	l := &p.learning
	err := onlineModels.Put(p.deps.Store, p.name, l.PoolModel)
	l.storeBy = time.Time{}
	if err != nil {
		l.scheduleSave(time.Now().Add(modelSaveInterval))
	}
	return err
}

// applyPrior passes the learned prior to the live runs, and records events. It requires p.learning.mu.
func (p *Pool) applyPrior(events ...fleet.Event) {
	prior := p.learning.Prior
	p.callIfRunning(func() {
		p.prior = prior
		for _, w := range p.instances {
			if w.forecaster != nil {
				w.forecaster.SetPrior(p.getRunPrior(w))
			}
		}
	})
	for _, event := range events {
		event.Pool = p.name
		p.deps.Events.Record(event)
	}
}

func (p *Pool) findLiveRuns() func(label string) bool {
	live := map[string]bool{}
	p.callIfRunning(func() {
		for _, trace := range p.unsaved {
			live[trace.Label()] = true
		}
		for _, w := range p.instances {
			if w.trace != nil {
				live[w.trace.Label()] = true
			}
		}
	})
	return func(label string) bool { return live[label] }
}

func (p *Pool) getTotals() online.Count {
	snapshot := p.Snapshot()
	return online.Count{At: time.Now(), Rejuvenations: snapshot.Rejuvenations, Crashes: snapshot.Crashes}
}

// LeakReport returns what the pool has learned about its leaks. It never blocks.
func (p *Pool) LeakReport() online.Report { return p.learning.published.Load().Report(p.getTotals()) }

// ResetLearning discards what the pool has learned. After an error it has had no effect.
func (p *Pool) ResetLearning(reason string) error {
	l := &p.learning
	l.mu.Lock()
	defer l.mu.Unlock()
	previous := l.PoolModel
	l.Reset()
	if err := p.storeLearning(); err != nil {
		l.PoolModel = previous
		return err
	}
	l.published.Store(new(l.PoolModel))
	message := "an operator reset the pool's learned model: " + cmp.Or(reason, "no reason given")
	p.applyPrior(fleet.Event{Kind: fleet.EventOperator, Message: message})
	return nil
}
