package dispatch

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"
)

// queue is a FIFO of the calls that wait for a target.
type queue struct {
	length  atomic.Int64
	mu      sync.Mutex
	waiting list.List
}

func notify(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (q *queue) enqueue(wake chan struct{}, limit int) *list.Element {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting.Len() >= limit {
		return nil
	}
	q.length.Add(1)
	return q.waiting.PushBack(wake)
}

// remove also wakes the next call, since more than one slot may have become free.
func (q *queue) remove(element *list.Element) {
	q.mu.Lock()
	q.waiting.Remove(element)
	q.length.Add(-1)
	q.mu.Unlock()
	q.wakeFirst()
}

func (q *queue) wakeFirst() {
	if q.length.Load() == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	// A call that is already notified will take a slot freed earlier, so skip it.
	for element := q.waiting.Front(); element != nil; element = element.Next() {
		if wake := element.Value.(chan struct{}); len(wake) == 0 {
			notify(wake)
			return
		}
	}
}

func (q *queue) wakeAll() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for element := q.waiting.Front(); element != nil; element = element.Next() {
		notify(element.Value.(chan struct{}))
	}
}

// acquireTarget admits the call at a target, waiting for one if it must.
func (d *Dispatcher[P]) acquireTarget(c *Call) (*Target[P], error) {
	table := d.table.Load()
	if len(c.tried) < maxTried {
		if t, _ := d.pickTarget(table, c, c.StartedAt); t != nil {
			return t, nil
		}
	}
	c.mu.Lock()
	if c.wake == nil {
		c.wake = make(chan struct{}, 1)
	}
	c.mu.Unlock()
	element := d.queue.enqueue(c.wake, table.MaxQueued)
	if element == nil {
		d.refused.Add(1)
		return nil, ErrOverloaded
	}
	defer d.queue.remove(element)
	return d.waitForTarget(c)
}

func (d *Dispatcher[P]) waitForTarget(c *Call) (*Target[P], error) {
	// Time spent in the hold, as during a sole instance's restart, does not count towards QueueTimeout.
	var fullSince time.Time
	if c.holdStartedAt.IsZero() {
		c.holdStartedAt = c.StartedAt
	}
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for retryAt := time.Now().Add(retryDelay); ; {
		if cause := c.Cause(); cause != nil {
			return nil, cause
		}
		table, now := d.table.Load(), time.Now()
		if !now.Before(retryAt) {
			c.tried = c.tried[:0]
		}
		var full bool
		if len(c.tried) < maxTried {
			var t *Target[P]
			t, full = d.pickTarget(table, c, now)
			if t != nil {
				c.StartedAt = now
				return t, nil
			}
		}
		until, refusal := c.holdStartedAt.Add(table.holdTimeout), ErrNoTarget
		if until.Before(table.holdUntil) && c.SendCount == 0 {
			until = table.holdUntil
		}
		if full {
			if fullSince.IsZero() {
				fullSince = now
			}
			until, refusal = fullSince.Add(table.QueueTimeout), ErrOverloaded
		}
		if !now.Before(until) {
			if c.SendCount > 0 {
				return nil, ErrFailed
			}
			d.refused.Add(1)
			return nil, refusal
		}
		if len(c.tried) > 0 && retryAt.Before(until) {
			until = retryAt
		}
		timer.Reset(until.Sub(now))
		select {
		case <-c.wake:
		case <-timer.C:
		}
	}
}
