package pool

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/testutil"
	"panacea/rejuvenation"
)

func TestSnapshot_IsUnchangedByLaterSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := New("web", newDependencies(openStore(t)))
		testutil.Must(t, err)
		reportRunning(p, 2, time.Now())
		p.Start(Settings{Config: loadPoolConfig(t, "active: 2"), Balancer: &idleBalancer{}})
		defer p.Stop()
		synctest.Sleep(time.Second)
		before := p.Snapshot()
		result, err := p.Execute(Command{Action: Drain, InstanceIDs: []string{"vm/web0"}})
		testutil.Must(t, err)
		if goal := result.Snapshot.Find("vm/web0").Operation.Goal; goal != rejuvenation.Cordon {
			t.Errorf("goal %q after the drain, expected %q", goal, rejuvenation.Cordon)
		}
		if inst := before.Find("vm/web0"); inst.HasRequest() || inst.State != fleet.Active {
			t.Errorf("the earlier snapshot has %+v, expected an active instance with no request", inst.Intent)
		}
	})
}

func TestExecute_FailsAfterStop(t *testing.T) {
	p, err := New("web", newDependencies(openStore(t)))
	testutil.Must(t, err)
	p.Start(Settings{Config: loadPoolConfig(t, "active: 1")})
	p.Stop()
	if _, err := p.Execute(Command{Action: Release}); !errors.Is(err, ErrStopped) {
		t.Errorf("error %v, expected ErrStopped", err)
	}
}

func BenchmarkStep_1000Instances(b *testing.B) {
	p, err := New("web", newDependencies(openStore(b)))
	testutil.Must(b, err)
	p.configure(Settings{Config: loadPoolConfig(b, "active: 1000"), Balancer: &idleBalancer{}}, runInline)
	reportRunning(p, 1000, time.Now())
	for range 3 {
		p.step(time.Now())
	}
	b.Run("step", func(b *testing.B) {
		for b.Loop() {
			p.step(time.Now())
		}
	})
	b.Run("snapshot", func(b *testing.B) {
		for b.Loop() {
			p.publishSnapshot()
		}
	})
}
