package federation

import (
	"testing"
	"testing/synctest"
	"time"

	"panacea/controller/federation/plan"
)

func TestUpdatePlan_KeepsSharesUntilTargetReportIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &Federation{site: "a", hasRoute: func(string) bool { return true }, replica: &replica{state: state{
			Sites:     map[string]member{"a": {}, "guest": {}, "host": {}},
			Evacuated: map[string]bool{"guest": true},
			Plan:      plan.Plan{Pools: map[string]plan.Rows{"web": {"guest": {"host": 1}}}},
		}}}
		m := &manager{f: f}
		m.beginTerm(1)
		time.Sleep(time.Minute)
		reported := plan.Report{Demand: 50, Capacity: 200, Instances: 2, SendTo: map[string]float64{"host": 5}}
		sentAfter := func(d time.Duration) float64 {
			for range d / planInterval {
				m.recordReport("guest", report{Pools: map[string]poolReport{"web": {Report: reported}}})
				m.updatePlan(func(c command) error {
					f.replica.setLocked(f.replica.currentState().applyCommand(c, 1))
					return nil
				})
				time.Sleep(planInterval)
			}
			return f.replica.currentState().Plan.Pools["web"]["guest"].RemoteShare()
		}
		if sent := sentAfter(2 * reportInterval); sent != 1 {
			t.Errorf("before its host could report, the guest sends %v", sent)
		}
		if sent := sentAfter(reportTTL); sent != 0 {
			t.Errorf("the guest still sends %v to a host that stays silent", sent)
		}
	})
}
