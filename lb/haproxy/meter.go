package haproxy

import (
	"math"
	"time"

	"panacea/lb"
)

const (
	// meanWindow is the number of requests over which HAProxy's mean response time slides.
	meanWindow = 1024
	// recentWindow is the fewest requests from which a mean can be derived to within 4 ms.
	recentWindow = 256
)

// A meanSample is HAProxy's sliding mean after a number of requests.
type meanSample struct {
	requests uint64
	millis   float64
}

// computeMeanBetween derives the mean latency of the requests between from and to. HAProxy's sliding mean alone would
// include the latency of the previous run.
func computeMeanBetween(from, to meanSample) float64 {
	// HAProxy rounds to whole milliseconds, so a change of one may be none.
	if to.requests <= from.requests || math.Abs(to.millis-from.millis) <= 1 {
		return to.millis
	}
	// Until the window is full the mean is a plain one; then each request displaces 1/1024 of it.
	kept := float64(min(from.requests, meanWindow)) / float64(min(to.requests, meanWindow))
	kept *= math.Pow(1-1.0/meanWindow, float64(max(to.requests, meanWindow)-max(from.requests, meanWindow)))
	return max(0, (to.millis-kept*from.millis)/(1-kept))
}

// A trafficMeter turns one row's running totals into what is new since it was last read.
type trafficMeter struct {
	last counters
	// newer replaces older every recentWindow requests, so older is one to two windows behind.
	older, newer, latest meanSample
	run                  uint64
	outcomes             outcomeTracker
}

// read returns the new traffic. run changes whenever the server's instance has been restarted.
func (m *trafficMeter) read(server statsRow, run uint64) (counters, lb.Traffic) {
	increase, now := server.subtract(m.last), meanSample{server.finished, server.meanMillis}
	if server.started < m.last.started {
		*m = trafficMeter{}
	}
	if run != m.run {
		m.older, m.newer, m.run = m.latest, m.latest, run
		m.outcomes = outcomeTracker{}
	}
	if now.requests >= m.newer.requests+recentWindow {
		m.older, m.newer = m.newer, now
	}
	m.last, m.latest = server.counters, now
	failed := increase.connectErrors + increase.responseErrors
	answered := increase.finished - min(increase.finished, failed)
	latency := time.Duration(float64(answered) * computeMeanBetween(m.older, now) * float64(time.Millisecond))
	return increase, lb.Traffic{Requests: answered, Latency: latency, Failed: failed}
}
