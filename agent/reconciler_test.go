package agent

import (
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"panacea/internal/config"
	"panacea/internal/wire"
)

func TestReload_MovedRunNeverServesNewPool(t *testing.T) {
	for name, line := range map[string]string{
		"process":  serviceConfig,
		"commands": `commands: {start: [sh, -c, 'sleep 300 & echo $! > pid'], pid_file: pid}`,
	} {
		t.Run(name, func(t *testing.T) {
			e := newTestEnv(t, line).start()
			old := e.waitForPhase(wire.Running)
			e.config.Instances[0].Pool = "api"
			e.agent.Reload(t.Context(), e.config.ExpandInstances())
			if outgoing := e.waitForRemoved(); outgoing.Pool != "web" || outgoing.Run != old.Run || len(e.latestInstances()) != 1 {
				t.Fatalf("report = %+v", e.latestInstances())
			}
			e.sendCommand(wire.Restart, old)
			if moved := e.waitForNextRun(old); moved.Pool != "api" || moved.Previous != (wire.Identity{Name: "web", Pool: "web"}) {
				t.Errorf("instance = %+v", moved)
			}
			e.assertExited(old.Run.PID)
		})
	}
}

func TestReload_InstanceAvoidsSiblingPort(t *testing.T) {
	e := newTestEnv(t, serviceConfig, "count: 2").start()
	e.waitForPIDs("starts", 2)
	e.waitUntil("both runs", func() bool { return len(e.latestInstances()) == 2 && e.latestInstances()[1].Phase == wire.Running })
	first, second := e.waitForPhase(wire.Running), e.latestInstances()[1]
	e.config.Instances[0].Port++
	e.agent.Reload(t.Context(), e.config.ExpandInstances())
	e.sendCommand(wire.Restart, first)
	if first = e.waitForNextRun(first); first.Address != "127.0.0.1:8000" {
		t.Errorf("while 8001 is in use, address = %s", first.Address)
	}
	e.sendCommand(wire.Restart, second)
	e.waitUntil("the sibling to move", func() bool { return e.latestInstances()[1].Address == "127.0.0.1:8002" })
	e.sendCommand(wire.Restart, first)
	if first = e.waitForNextRun(first); first.Address != "127.0.0.1:8001" {
		t.Errorf("once 8001 is free, address = %s", first.Address)
	}
}

func TestReload_NewInstanceWaitsForPortHolderToDrain(t *testing.T) {
	e := newTestEnv(t, serviceConfig).start()
	old := e.waitForPhase(wire.Running)
	instances := append(e.config.ExpandInstances(), e.config.ExpandInstances()...)
	instances[0].Port, instances[1].Name = 9000, "added"
	e.agent.Reload(t.Context(), instances)
	e.sendCommand(wire.Restart, e.waitForRemoved())
	e.waitForPIDs("starts", 3)
	if moved := e.waitForNextRun(old); moved.Address != "127.0.0.1:9000" {
		t.Errorf("report = %+v", e.latestInstances())
	}
}

func TestFindPreviousIdentities(t *testing.T) {
	records := map[string]record{
		"shop": {Target: processTarget, Pool: "shop", Port: 1},
		"old":  {Target: "docker c", Pool: "shop", Port: 2},
		"kept": {Target: processTarget, Pool: "shop", Port: 3},
	}
	actual := findPreviousIdentities([]config.Instance{
		{Name: "shop-1", Pool: "shop", Port: 1}, {Name: "shop-2", Pool: "shop", Port: 4}, {Name: "kept", Pool: "shop", Port: 3},
		{Name: "new", Pool: "api", Port: 5, Docker: &config.Docker{Container: "c"}},
	}, records)
	if expected := (map[string]wire.Identity{"shop-1": {Name: "shop", Pool: "shop"},
		"new": {Name: "old", Pool: "shop"}}); !maps.Equal(actual, expected) {
		t.Errorf("identities = %v, expected %v", actual, expected)
	}
}

func TestWaitForStopCommand_AwaitDrainExtendsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		commands, start := make(chan wire.Command), time.Now()
		go func() {
			for range 4 {
				time.Sleep(controllerTimeout / 2)
				commands <- wire.Command{Action: wire.AwaitDrain}
			}
		}()
		if ordered := waitForStopCommand(t.Context(), commands); ordered || time.Since(start) != 3*controllerTimeout {
			t.Errorf("returned %t after %s", ordered, time.Since(start))
		}
	})
}
