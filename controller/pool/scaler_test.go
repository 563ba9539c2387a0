package pool

import (
	"testing"
	"testing/synctest"
	"time"

	"panacea/controller/store"
	"panacea/internal/testutil"
)

// idlePool is a pool of five running instances with no load, whose agent ignores commands.
type idlePool struct {
	t         *testing.T
	disk      *store.Store
	balancer  idleBalancer
	pool      *Pool
	startedAt time.Time
}

func withIdlePool(t *testing.T, test func(*testing.T, *idlePool)) {
	synctest.Test(t, func(t *testing.T) {
		i := &idlePool{t: t, disk: openStore(t), startedAt: time.Now()}
		defer i.stop()
		test(t, i)
	})
}

func (i *idlePool) stop() {
	if i.pool != nil {
		i.pool.Stop()
	}
	i.pool = nil
}

// configure reloads the pool, or starts it if it is stopped.
func (i *idlePool) configure(keys string) {
	settings := Settings{Config: loadPoolConfig(i.t, "slo: 1s, "+keys), Balancer: &i.balancer}
	if i.pool != nil {
		i.pool.Configure(settings)
		return
	}
	p, err := New("web", newDependencies(i.disk))
	testutil.Must(i.t, err)
	i.pool = p
	p.Start(settings)
}

// expect runs the pool for duration, after which servingCount instances must serve and the rest be standbys.
func (i *idlePool) expect(duration time.Duration, servingCount int) {
	i.t.Helper()
	for range duration / time.Second {
		reportRunning(i.pool, 5, i.startedAt)
		synctest.Sleep(time.Second)
	}
	var serving, standbys int
	i.pool.callIfRunning(func() { serving, standbys = i.pool.arbiter.CountServing(), i.pool.arbiter.CountStandbys() })
	if serving != servingCount || standbys != 5-servingCount {
		i.t.Fatalf("%d serving and %d standbys, expected %d serving", serving, standbys, servingCount)
	}
}

func TestScaler_StaleDesiredCountDoesNotShrinkPool(t *testing.T) {
	withIdlePool(t, func(t *testing.T, i *idlePool) {
		testutil.Must(t, desiredCounts.Put(i.disk, "web", map[string]int{"": 1}))
		i.configure("scaling: {max: 4}")
		i.expect(20*time.Second, 4)
		i.expect(time.Minute, 4)
		if desired, err := desiredCounts.Get(i.disk, "web"); desired[""] != 4 {
			t.Errorf("the stored desired counts are %v: %v", desired, err)
		}
	})
}

func TestScaler_ObserveModeKeepsLastSize(t *testing.T) {
	withIdlePool(t, func(_ *testing.T, i *idlePool) {
		const observing = "active: 1, mode: observe, scaling: {max: 4, policy: fixed}"
		i.configure("scaling: {min: 4, max: 4}")
		i.expect(40*time.Second, 4)
		i.configure(observing)
		i.expect(40*time.Second, 4)
		i.stop()
		i.configure(observing)
		i.expect(10*time.Second, 4)

		i.configure("active: 1")
		i.expect(10*time.Second, 1)
		i.configure(observing)
		i.expect(10*time.Second, 1)
	})
}
