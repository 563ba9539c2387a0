package proxy

import (
	"runtime"
	"sync/atomic"
)

const maxIdleWorkers = 256

// A job is a client, or one direction of a tunnel. It runs until it is parked or closed.
type job interface{ resume() }

// workerPool runs readable clients on reused goroutines, so that an idle client needs no goroutine and a busy one does
// not grow a new stack for each request.
type workerPool struct {
	jobs    chan job
	idle    atomic.Int32
	stopped atomic.Bool
}

func newWorkerPool() *workerPool { return &workerPool{jobs: make(chan job)} }

func (w *workerPool) submit(j job) {
	select {
	case w.jobs <- j:
	default:
		go w.runWorker(j)
	}
}

func (w *workerPool) runWorker(j job) {
	for j != nil {
		j.resume()
		if w.idle.Add(1) > maxIdleWorkers || w.stopped.Load() {
			w.idle.Add(-1)
			return
		}
		j = <-w.jobs
		w.idle.Add(-1)
	}
}

func (w *workerPool) stop() {
	w.stopped.Store(true)
	for w.idle.Load() > 0 {
		select {
		case w.jobs <- nil:
		default:
			runtime.Gosched()
		}
	}
}
