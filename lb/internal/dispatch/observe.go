package dispatch

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"panacea/lb"
)

// Observe implements lb.Balancer.
func (d *Dispatcher[P]) Observe() lb.Observation {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	o := lb.Observation{
		Targets: make(map[string]lb.TargetObservation, len(d.targets)),
		Remotes: make(map[string]lb.Traffic, len(d.remotes)),
		Queued:  int(d.queue.length.Load()),
		Refused: d.refused.Load(),
		Retried: d.retried.Load(),
		// This read order guarantees FromRemotes <= Arrived.
		FromRemotes: d.fromRemotes.Load(),
		Arrived:     d.arrived.Load(),
		Latencies:   d.latency.read(),
	}
	for class := range o.Responses {
		o.Responses[class] = d.responses[class].Load()
	}
	d.removedTargets = slices.DeleteFunc(d.removedTargets, func(t *Target[P]) bool {
		traffic, _ := t.readTraffic(now)
		if traffic.InFlight > 0 {
			o.Served = o.Served.Plus(traffic)
			return false
		}
		d.removedTraffic = d.removedTraffic.Plus(traffic)
		return true
	})
	o.Served = o.Served.Plus(d.removedTraffic)
	for _, t := range d.targets {
		t.reclassifyIdleBodies(now)
		traffic, drained := t.readTraffic(now)
		if drained || t.closeIdle {
			t.Conns.CloseIdle()
		}
		o.Targets[t.ID] = lb.TargetObservation{Run: t.run, Health: t.health, Problem: t.watch.Problem(),
			Drained: drained, UnansweredFor: t.unansweredFor(now), Traffic: traffic}
		o.Served = o.Served.Plus(traffic)
	}
	d.queue.wakeFirst() // a target may no longer be full
	for _, t := range d.remotes {
		o.Remotes[t.ID], _ = t.readTraffic(now)
	}
	for _, c := range d.classes {
		o.Classes = append(o.Classes, lb.Traffic{Requests: c.requests.Load(), Latency: time.Duration(c.latency.Load())})
	}
	return o
}

type requestClass struct {
	prefix   string
	requests *atomic.Uint64
	latency  *atomic.Int64
}

// RecordResponseHead counts the start of the response to a request for a path, or, with status 0, a TCP connection made.
func (d *Dispatcher[P]) RecordResponseHead(t *Target[P], c *Call, path string, status int, latency time.Duration,
	now time.Time) {
	t.recordResponseHead(c, status, latency, now)
	if t.Remote() != nil {
		return
	}
	d.latency.add(latency)
	for _, c := range d.table.Load().classes {
		if strings.HasPrefix(path, c.prefix) {
			c.latency.Add(int64(latency))
			c.requests.Add(1)
			break
		}
	}
}

// RecordClientStatus counts the status that a client got, which is zero if it got none.
func (d *Dispatcher[P]) RecordClientStatus(status int) {
	d.responses[min(status/100, len(d.responses)-1)].Add(1)
}

type histogram struct {
	counts [len(lb.LatencyBounds) + 1]atomic.Uint64
	micros atomic.Int64
}

func (h *histogram) add(latency time.Duration) {
	i := 0
	for i < len(lb.LatencyBounds) && latency > lb.LatencyBounds[i] {
		i++
	}
	h.counts[i].Add(1)
	h.micros.Add(latency.Round(time.Microsecond).Microseconds())
}

func (h *histogram) read() (total lb.Histogram) {
	for i := range h.counts {
		total.Count += h.counts[i].Load()
		if i < len(total.Within) {
			total.Within[i] = total.Count
		}
	}
	total.Seconds = float64(h.micros.Load()) / 1e6
	return total
}
