package predictor

import (
	"testing"
	"time"

	"panacea/internal/fleet"
)

func withFeatures(run fleet.Run, getFeatures func(second float64) map[string]float64) fleet.Run {
	for i := range run.Samples {
		run.Samples[i].Features = getFeatures(float64(i))
	}
	return run
}

// newJVMRun has a memory limit of 1000, and a heap whose pages are touched until it reaches heapMax.
func newJVMRun(seconds int, heapMax float64, getNative func(second float64) float64) fleet.Run {
	getHeap := func(second float64) float64 { return min(5*second, heapMax) }
	return withFeatures(runOf(seconds, func(s float64) float64 { return getHeap(s) + getNative(s) }), func(s float64) map[string]float64 {
		return map[string]float64{fleet.FeatureHeapResident: getHeap(s), fleet.FeatureHeapMax: heapMax}
	})
}

func TestRuntimeFeatures(t *testing.T) {
	const lead = 15
	getConstant := func(value float64) func(float64) float64 { return func(float64) float64 { return value } }
	heapRun := func(getUsed func(float64) float64) fleet.Run {
		return withLimit(runOf(200, getUsed), fleet.Heap, getConstant(1000))
	}
	for name, c := range map[string]struct {
		run   fleet.Run
		fails bool // just after its last sample
	}{
		"heap touched up to -Xmx":        {newJVMRun(400, 900, getConstant(80)), false},
		"-Xmx above the memory limit":    {newJVMRun(184, 2000, getConstant(80)), true},
		"native leak beside a full heap": {newJVMRun(420, 500, func(s float64) float64 { return 80 + s }), true},
		"retained heap with no collection": {withFeatures(heapRun(func(s float64) float64 { return 5 * s }), func(float64) map[string]float64 {
			return map[string]float64{fleet.FeatureHeapRetained: 1}
		}), true},
		"fatal array resize": {withFeatures(heapRun(getConstant(300)), func(s float64) map[string]float64 {
			return map[string]float64{fleet.FeatureHeapResize: max(190-s, 0)}
		}), true},
	} {
		due, life := FirstDue(Replay(Prior{}, c.run), lead*time.Second), len(c.run.Samples)
		if c.fails && (due > life-lead || due < life*8/10-lead) || !c.fails && due >= 0 {
			t.Errorf("%s: due at %d s of %d s", name, due, life)
		}
	}
}

func TestFallingLimit_IdleRunHasNoTimeLeft(t *testing.T) {
	run := withLimit(runOf(440, func(float64) float64 { return 100 }), fleet.Memory, func(s float64) float64 { return 1000 - 2*s })
	for second, forecast := range Replay(Prior{}, run) {
		if forecast.Crash.Predicted {
			t.Fatalf("at %d s the forecast is %+v", second, forecast.Crash)
		}
	}
}
