package handover

import (
	"encoding/json"
	"time"

	"panacea/internal/fleet"
	"panacea/lb"
)

// A targetReport is a predecessor's state of one target. On the channel it is a bare InFlight,
// and absent if the target is drained, unless the successor's routing asked for counters.
type targetReport struct {
	InFlight int       `json:"in_flight"`
	Streams  int       `json:"streams,omitempty"`
	Drained  bool      `json:"drained,omitempty"`
	Counters *counters `json:"counters,omitempty"`
}

// counters are a run's increases since the previous report, and its current UnansweredFor.
type counters struct {
	Run           fleet.RunID   `json:"run"`
	Requests      uint64        `json:"requests,omitempty"`
	Latency       time.Duration `json:"latency_ns,omitempty"`
	Failed        uint64        `json:"failed,omitempty"`
	Cut           uint64        `json:"cut,omitempty"`
	ServerErrors  uint64        `json:"server_errors,omitempty"`
	Abandoned     uint64        `json:"abandoned,omitempty"`
	UnansweredFor time.Duration `json:"unanswered_ns,omitempty"`
}

type targetReportObject targetReport

func (r targetReport) MarshalJSON() ([]byte, error) {
	if r.Counters == nil {
		return json.Marshal(r.InFlight)
	}
	return json.Marshal(targetReportObject(r))
}

func (r *targetReport) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, &r.InFlight)
	}
	return json.Unmarshal(data, (*targetReportObject)(r))
}

// buildReport describes the targets of current. With withCounters it includes their increases since previous.
func buildReport(previous, current lb.Observation, withCounters bool) map[string]targetReport {
	report := map[string]targetReport{}
	for id, t := range current.Targets {
		if !withCounters {
			if !t.Drained {
				report[id] = targetReport{InFlight: t.InFlight}
			}
			continue
		}
		var before lb.Traffic
		if earlier := previous.Targets[id]; earlier.Run == t.Run && earlier.Requests <= t.Requests {
			before = earlier.Traffic
		}
		report[id] = targetReport{InFlight: t.InFlight, Streams: t.Streams, Drained: t.Drained, Counters: &counters{
			Run: t.Run, Requests: t.Requests - before.Requests, Latency: t.Latency - before.Latency, Failed: t.Failed - before.Failed,
			Cut: t.Cut - before.Cut, ServerErrors: t.ServerErrors - before.ServerErrors, Abandoned: t.Abandoned - before.Abandoned,
			UnansweredFor: t.UnansweredFor,
		}}
	}
	return report
}

// poolTotals are the sums of a predecessor's counters. They outlive it, since counters only grow.
type poolTotals struct {
	served  lb.Traffic
	targets map[string]*targetTotals
}

type targetTotals struct {
	run           fleet.RunID
	traffic       lb.Traffic
	unansweredFor time.Duration
	// requestCount is that of both processes, and was last seen to change at answeredAt.
	requestCount uint64
	answeredAt   time.Time
}

func (p *poolTotals) addReport(report map[string]targetReport) {
	for id, r := range report {
		c := r.Counters
		if c == nil {
			continue
		}
		t := p.targets[id]
		if t == nil || t.run != c.Run {
			t = &targetTotals{run: c.Run}
			p.targets[id] = t
		}
		increase := lb.Traffic{Requests: c.Requests, Latency: c.Latency, Failed: c.Failed, Cut: c.Cut,
			ServerErrors: c.ServerErrors, Abandoned: c.Abandoned}
		t.traffic, t.unansweredFor, p.served = t.traffic.Plus(increase), c.UnansweredFor, p.served.Plus(increase)
	}
}

// mergeInto adds the totals to this process's own observation.
func (p *poolTotals) mergeInto(o *lb.Observation, now time.Time) {
	o.Served = o.Served.Plus(p.served)
	o.Arrived += p.served.Requests + p.served.Abandoned
	for id, totals := range p.targets {
		t, found := o.Targets[id]
		if !found || t.Run != totals.run {
			continue
		}
		t.Traffic = t.Plus(totals.traffic)
		if t.Requests != totals.requestCount {
			totals.requestCount, totals.answeredAt = t.Requests, now
		}
		// A response to either process shows that the target is not hung.
		t.UnansweredFor = min(max(t.UnansweredFor, totals.unansweredFor), now.Sub(totals.answeredAt))
		o.Targets[id] = t
	}
}
