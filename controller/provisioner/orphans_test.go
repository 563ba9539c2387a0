package provisioner

import (
	"os"
	"slices"
	"testing"
	"time"

	"panacea/internal/testutil"
)

// restoreOlderInventory takes a backup backupDelay after a second machine is ordered, grows the pool
// to three, calls beforeStart and restores. It returns the machines' names.
func (env *testEnv) restoreOlderInventory(backupDelay time.Duration, beforeStart func()) (names []string) {
	var backup []byte
	env.applyAndWait(time.Minute, func() { env.needed = 1 })
	env.applyAndWait(backupDelay, func() { env.needed = 2 })
	env.applyAndWait(time.Minute, func() { backup, env.needed = env.disk, 3 })
	env.stop()
	env.applyAndWait(0, func() {
		names, env.disk, env.restoreTime = env.listOwnedMachines(), backup, time.Now()
		beforeStart()
	})
	env.restart()
	return names
}

func TestRestore_KeepsSilentMachinesUntilOperatorDecides(t *testing.T) {
	for stage, backupDelay := range map[Stage]time.Duration{
		Creating: 600 * time.Millisecond, Booting: 3 * time.Second, Joined: time.Minute,
	} {
		t.Run(string(stage), func(t *testing.T) {
			runScenario(t, 1, func(env *testEnv) {
				names := env.restoreOlderInventory(backupDelay, func() {
					if actual := env.loadInventory().Records[1].Stage; actual != stage {
						env.Errorf("the backup has stage %s, expected %s", actual, stage)
					}
					for _, m := range env.vms {
						m.silent = true
					}
				})
				env.applyAndWait(20*time.Minute, func() {})
				env.restart()
				env.applyAndWait(20*time.Minute, func() {})
				env.assertMachines(6, "keeping "+names[0], "keeping "+names[1], "keeping "+names[2], "orphaned machines: 3")
				env.applyAndWait(time.Minute, func() {
					env.destroyRequest, env.vms[names[1]].silent, env.needed = names[0], false, 4
				})
				env.assertMachines(5, "destroying "+names[0]+": requested by an operator", names[1]+" has joined")
			})
		})
	}
}

func TestRestore_WaitsForAgentsBeforeCreatingReplacements(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		names := env.restoreOlderInventory(0, func() { env.unreachable = true })
		env.applyAndWait(10*time.Second, func() {})
		env.applyAndWait(time.Minute, func() { env.unreachable = false })
		env.applyAndWait(0, func() {
			if env.creationCount != 3 || !slices.Equal(env.listOwnedMachines(), names) {
				env.Errorf("%d creations; machines %v, expected %v", env.creationCount, env.listOwnedMachines(), names)
			}
		})
	})
}

func TestRestore_ReplacesDeletedMachinesWithoutDelay(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		env.restoreOlderInventory(time.Minute, func() {
			for _, name := range env.listOwnedMachines() {
				delete(env.vms, name)
			}
		})
		env.applyAndWait(10*time.Second, func() {})
		env.assertMachines(3, "the provider no longer lists it")
	})
}

func TestTerminationAtLaunch_IsReportedBeforeJoinTimeout(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		env.applyAndWait(2*time.Second, func() { env.needed = 1 })
		env.applyAndWait(20*time.Second, func() {
			m := env.vms[env.listOwnedMachines()[0]]
			m.down, m.terminationReason = true, "Client.VolumeLimitExceeded"
		})
		env.assertMachines(1, "it stopped before it joined: Client.VolumeLimitExceeded", "has joined after")
	})
}

func TestInferOwner(t *testing.T) {
	agents := []string{
		"vm1", "web-k3j2h4g5-aaaaaaaa", "web-k3j2h4g5-bbbbbbbb", "web-frontend-a2b3c4d5-aaaaaaaa",
		"api-aaaaaaaa-aaaaaaaa", "api-bbbbbbbb-aaaaaaaa",
	}
	for pool, expected := range map[string]string{
		"web": "web-k3j2h4g5", "web-frontend": "web-frontend-a2b3c4d5", "api": "", "db": "",
	} {
		if actual := InferOwner(pool, agents); actual != expected {
			t.Errorf("pool %s: owner %q, expected %q", pool, actual, expected)
		}
	}
}

func TestInventory_ReadsVersion2(t *testing.T) {
	fixture, err := os.ReadFile("testdata/ledger-v2.json")
	testutil.Must(t, err)
	runScenario(t, 1, func(env *testEnv) {
		env.stop()
		env.disk = fixture
		for _, name := range []string{"web-k3j2h4g5-aaaaaaaa", "web-k3j2h4g5-bbbbbbbb"} {
			env.vms[name] = &vm{providerName: "cloud", silent: true}
		}
		env.restart()
		env.applyAndWait(time.Minute, func() {})
		env.assertMachines(1, "keeping web-k3j2h4g5-aaaaaaaa", "web-k3j2h4g5-bbbbbbbb was destroyed")
	})
}
