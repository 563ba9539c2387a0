//go:build bench

package overlay

import (
	"flag"
	"fmt"
	"testing"
	"time"
)

var schedules = flag.Uint64("schedules", 2000, "how many fault schedules to run")

func TestLongNode_SurvivesRandomFaults(t *testing.T) {
	for seed := range *schedules {
		size := 5 + int(seed%8)
		if seed%200 == 199 {
			size = 64
		}
		runFaultSchedule(t, seed, size)
	}
}

func TestLongIdleTraffic_IndependentOfNodeCount(t *testing.T) {
	small := measureIdleTraffic(t, 8, time.Minute, 2*time.Minute)
	for _, size := range []int{64, 256, 1000} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			// After a whole site has started, memberlist needs this long to finish broadcasting the joins.
			warmUp := 20*time.Second + time.Duration(size)*450*time.Millisecond
			if large := measureIdleTraffic(t, size, warmUp, 2*time.Minute); large > 2*small {
				t.Errorf("traffic per node grew from %.0f to %.0f bytes a second", small, large)
			}
		})
	}
}
