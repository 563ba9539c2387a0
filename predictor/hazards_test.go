package predictor

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"panacea/internal/fleet"
)

// table holds an entry for each second, and doubles when it has 10, 20, 40 and so on.
func table(entries float64) float64 {
	return 20 + entries + 25*math.Exp2(math.Floor(math.Log2(max(entries, 5)/10)))
}

func withLimit(run fleet.Run, r fleet.Resource, limit func(second float64) float64) fleet.Run {
	for i := range run.Samples {
		use := &run.Samples[i].Use
		used := use[fleet.Memory].Used
		use[fleet.Memory], use[r] = fleet.Use{}, fleet.Use{Used: used, Limit: fleet.Known(limit(float64(i)))}
	}
	return run
}

// parallelHeap has young collections every 5 s, which promote some garbage, and full ones every 60 s.
func parallelHeap(seconds int, live func(second float64) float64) fleet.Run {
	run := runOf(seconds, func(s float64) float64 { return min(live(s)+math.Mod(s, 60)+15*math.Mod(s, 5), 875) })
	return withLimit(run, fleet.Heap, func(s float64) float64 { return max(1080-s, 1000) })
}

func TestFailuresShortOfTheLimitAreForeseen(t *testing.T) {
	const lead = 15
	falling := func(s float64) float64 { return 1000 - 2*s }
	for name, c := range map[string]struct {
		run    fleet.Run // fails just after its last sample
		reason string
	}{
		"a table that doubles":   {runOf(320, table), "keeps doubling"},
		"a limit that falls":     {withLimit(runOf(300, func(s float64) float64 { return 100 + s }), fleet.Memory, falling), "limit is falling"},
		"the parallel collector": {parallelHeap(775, func(s float64) float64 { return 100 + s }), "this collector"},
		"a leak after a flush": {runOf(160, func(s float64) float64 {
			if s < 100 {
				return min(100+20*s, 600)
			}
			return 100 + 15*(s-100)
		}), "floor grew"},
	} {
		tracker, life := NewTracker(Prior{}), len(c.run.Samples)
		due := slices.IndexFunc(c.run.Samples, func(s fleet.Sample) bool { return tracker.Observe(s).Due(lead * time.Second) })
		if reason := tracker.Explain()[0].Reason; due > life-lead || due < life*8/10-lead || !strings.Contains(reason, c.reason) {
			t.Errorf("%s: due at %d s of %d s, because %s", name, due, life, reason)
		}
	}
}

func TestTheirHealthyLookalikesAreLeftAlone(t *testing.T) {
	steady := func(float64) float64 { return 1000 }
	for name, run := range map[string]fleet.Run{
		"a table that stops filling": runOf(900, func(s float64) float64 { return table(min(s, 240)) }),
		"a limit that steps down":    withLimit(runOf(400, func(s float64) float64 { return min(100+20*s, 400) }), fleet.Memory, func(s float64) float64 { return 1000 - 550*min(math.Floor(s/200), 1) }),
		"nothing to give back":       withLimit(runOf(440, func(float64) float64 { return 100 }), fleet.Memory, func(s float64) float64 { return 1000 - 2*s }),
		"garbage up to the limit": withLimit(runOf(400, func(s float64) float64 {
			promoted := math.Floor(s/20) * 40
			if s >= 380 {
				promoted = 300
			}
			return promoted + 14*math.Mod(s, 20)
		}), fleet.Heap, steady),
		"a new heap's first garbage": withLimit(runOf(100, func(s float64) float64 {
			if s < 3 {
				return 50 - 10*s
			}
			return 20 + 40*math.Mod(s-3, 21)
		}), fleet.Heap, steady),
		"a parallel heap, 65% live": parallelHeap(900, func(s float64) float64 { return min(100+5*s, 650) }),
	} {
		if due := FirstDue(Replay(Prior{}, run), 15*time.Second); due >= 0 {
			t.Errorf("%s is due at %d s", name, due)
		}
	}
}

func TestALifeOfFewSamplesIsSaved(t *testing.T) {
	run := runOf(9, func(s float64) float64 { return 100 + 100*s })
	for i := range run.Samples {
		run.Samples[i].Time = time.Unix(60*int64(i), 0)
	}
	if due := FirstDue(Replay(Prior{}, run), time.Minute); due < 0 || due > 7 {
		t.Errorf("due at sample %d, and it fails at 9", due)
	}
}
