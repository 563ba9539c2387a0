package registry

import (
	"strings"
	"testing"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

func newReport(session string, seq uint64, agentTime time.Time) wire.Report {
	return wire.Report{Session: session, Seq: seq, Instances: []wire.Instance{{Sample: &fleet.Sample{Time: agentTime.Round(0)}}}}
}

func TestAdmit_PreservesSampleAge(t *testing.T) {
	r := New()
	start := time.Now()
	for seq, c := range []struct {
		name                 string
		taken, arrived, skew time.Duration
	}{
		{"first, with the agent's clock an hour ahead", 0, 0, time.Hour},
		{"on time", time.Second, time.Second, time.Hour},
		{"held up for a minute", 2 * time.Second, 62 * time.Second, time.Hour},
		{"on time again", 63 * time.Second, 63 * time.Second, time.Hour},
		{"clock set back", 64 * time.Second, 64 * time.Second, -time.Hour},
		{"clock set forward", 65 * time.Second, 65 * time.Second, 24 * time.Hour},
	} {
		report := newReport("s", uint64(seq+1), start.Add(c.taken+c.skew))
		admitted, _ := r.Admit(start.Add(c.arrived), "vm", report)
		if got := report.Instances[0].Sample.Time.Sub(start); !admitted || (got-c.taken).Abs() > 2*maxOffsetIncrease {
			t.Errorf("%s: admitted %v, taken at %v, expected %v", c.name, admitted, got, c.taken)
		}
	}
}

func TestAdmit_RejectsDuplicateSession(t *testing.T) {
	r := New()
	now := time.Now()
	var warnings []fleet.Event
	for seq := range uint64(10) {
		now = now.Add(time.Second)
		first, _ := r.Admit(now, "vm", newReport("first", seq+1, now))
		repeated, _ := r.Admit(now, "vm", newReport("first", seq+1, now))
		second, events := r.Admit(now, "vm", newReport("second", seq+1, now))
		warnings = append(warnings, events...)
		if !first || repeated || second {
			t.Fatalf("admitted: first %v, repeated %v, second %v", first, repeated, second)
		}
	}
	if len(warnings) != 1 || !strings.Contains(warnings[0].Message, "running twice") {
		t.Errorf("events: %+v", warnings)
	}
	if admitted, _ := r.Admit(now.Add(sessionTimeout), "vm", newReport("second", 11, now)); !admitted {
		t.Error("a successor is refused after the first has fallen silent")
	}
}

func TestReportingDuration_RestartsAfterSilence(t *testing.T) {
	r, start := New(), time.Now()
	for i, second := range []time.Duration{0, 20, 21, 22} {
		r.Admit(start.Add(second*time.Second), "vm", wire.Report{Session: "a", Seq: uint64(i + 1)})
	}
	if got := r.ReportingDuration("vm", start); got != 2*time.Second {
		t.Errorf("it has been reporting for %s, expected 2s", got)
	}
}
