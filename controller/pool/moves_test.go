package pool

import (
	"testing"
	"testing/synctest"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/testutil"
	"panacea/internal/wire"
	"panacea/rejuvenation"
)

func TestMovedInstance_LeavesItsPoolAndKeepsItsDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deps, pools := newDependencies(openStore(t)), map[string]*Pool{}
		for _, name := range []string{"web", "api"} {
			p, err := New(name, deps)
			testutil.Must(t, err)
			p.Start(Settings{Config: loadPoolConfig(t, "active: 1")})
			defer p.Stop()
			pools[name] = p
		}
		var set Set
		set.Replace(pools)
		deliver := func(inst wire.Instance) {
			set.Deliver(time.Now(), "vm", wire.Report{Instances: []wire.Instance{inst}})
			synctest.Sleep(settledStepInterval)
		}
		execute := func(pool string, action Action, id string) {
			_, err := pools[pool].Execute(Command{Action: action, InstanceIDs: []string{id}, Duration: time.Hour})
			testutil.Must(t, err)
		}
		inst := wire.Instance{Name: "a", Pool: "web", Address: "a:80", Phase: wire.Running, Run: fleet.RunID{PID: 1}}
		deliver(inst)
		execute("web", Drain, "vm/a")
		execute("web", Hold, "vm/a")

		inst.Name, inst.Pool, inst.Previous = "b", "api", wire.Identity{Name: "a", Pool: "web"}
		deliver(inst)
		pools["web"].callIfRunning(func() {
			if targets := pools["web"].routing.Targets; len(targets) > 0 {
				t.Errorf("the previous pool routes to %v, expected no target", targets)
			}
		})
		if moved := pools["api"].Snapshot().Find("vm/b"); moved.Operation.Goal != rejuvenation.Cordon || moved.Hold.Until.IsZero() {
			t.Fatalf("intent %+v, expected a drain and a hold", moved.Intent)
		}
		execute("api", Release, "vm/b")
		deliver(inst)
		if moved := pools["api"].Snapshot().Find("vm/b"); moved.Operation.Goal == rejuvenation.Cordon || !moved.Hold.Until.IsZero() {
			t.Errorf("intent %+v after a release, expected no drain or hold", moved.Intent)
		}
	})
}
