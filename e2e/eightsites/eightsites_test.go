//go:build e2e

package eightsites

import (
	"testing"
	"time"

	"panacea/controller/federation/plan/plantest"
	"panacea/e2e/harness"
	"panacea/internal/testutil"
)

var relaxedLimits = Limits{
	Election: 20 * time.Second, Detection: 10 * time.Second, Recovery: 40 * time.Second, LatencyMargin: 2 * time.Second,
	OscillationCount: 8,
}

func TestFaults(t *testing.T) {
	t.Parallel()
	testutil.RetryOnStall(t, func(t testing.TB) {
		f := Start(harness.New(t), relaxedLimits).NewFaults()
		f.EvacuateSite()
		f.CutLinks()
		f.KillManager()
		f.PartitionNetwork(2 * time.Minute)
		f.CheckRequests()
	})
}

func TestLoad(t *testing.T) {
	t.Parallel()
	testutil.RetryOnStall(t, func(t testing.TB) {
		w := Start(harness.New(t), relaxedLimits)
		for i, scenario := range plantest.Scenarios {
			w.RunScenario(scenario, 7-i, 20*time.Second)
		}
	})
}
