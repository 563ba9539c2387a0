package provisioner

import (
	"os"
	"slices"
	"testing"
	"time"

	"panacea/internal/config"
	"panacea/internal/testutil"
)

func TestRun_ScalesOutAndIn(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		env.applyAndWait(10*time.Second, func() { env.needed = 10 })
		env.assertMachines(10, "has joined after")
		env.applyAndWait(10*time.Second, func() { env.needed = 2 })
		env.assertMachines(2, "stopped and not needed")
		if env.creationCount != 10 || len(env.expelled) != 8 {
			env.Errorf("%d were created and %d expelled", env.creationCount, len(env.expelled))
		}
	})
}

func TestRun_PrefersAndNeverDestroysWarmInstances(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		env.applyAndWait(time.Minute, func() {
			env.needed, env.warm = 3, []Instance{{Agent: "vm", Condition: Stopped}, {Agent: "vm", Condition: Usable}}
		})
		env.assertMachines(1)
		env.applyAndWait(time.Minute, func() { env.needed = 1 })
		env.assertMachines(0)
		if env.expelled["vm"] {
			env.Error("the warm agent was expelled")
		}
	})
}

func TestRun_FailingTypeDoesNotBlockOthers(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		env.applyAndWait(time.Minute, func() {
			env.config.Types = map[string]config.ProviderSpec{"large": newSpec("cloudlarge"), "small": newSpec("cloudsmall")}
			env.needed, env.byType, env.offline["cloudlarge"] = 4, map[string]int{"large": 1, "small": 2}, true
		})
		env.applyAndWait(0, func() {
			if len(env.listOwnedMachines()) != 3 {
				env.Errorf("have %v", env.listOwnedMachines())
			}
		})
		env.applyAndWait(3*time.Minute, func() { env.offline["cloudlarge"] = false })
		env.assertMachines(4, "its type is large")
	})
}

func TestRun_BacksOffAfterCreateErrors(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		env.applyAndWait(10*time.Minute, func() { env.needed, env.offline["cloud"] = 1, true })
		env.applyAndWait(0, func() {
			if env.creationCount > 9 || !slices.Contains(env.problems, "cannot add a machine: refused") {
				env.Errorf("%d creations; the problems are %q", env.creationCount, env.problems)
			}
		})
		env.applyAndWait(6*time.Minute, func() { env.offline["cloud"] = false })
		env.assertMachines(1)
		if len(env.problems) > 0 {
			env.Errorf("the problems are still %q", env.problems)
		}
	})
}

func TestRun_RemovesRecordsOfCorrectedSettings(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		env.applyAndWait(time.Minute, func() {
			env.needed, env.config, env.offline["typo"] = machineLimit, newProviderConfig("typo"), true
		})
		env.applyAndWait(0, func() {
			if env.creationCount > machineLimit {
				env.Errorf("%d creations", env.creationCount)
			}
		})
		env.applyAndWait(5*time.Minute, func() { env.config = newProviderConfig("cloud") })
		env.assertMachines(machineLimit, "not retrying")
	})
}

func TestRun_DestroysWithStoredSpec(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		env.applyAndWait(time.Minute, func() { env.needed = 3 })
		env.applyAndWait(time.Minute, func() { env.needed, env.config = 1, nil })
		env.assertMachines(1)
	})
}

func TestRun_DestroysMachineAfterJoinTimeout(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		env.applyAndWait(joinTimeout-time.Second, func() { env.needed, env.fault = 1, func() fault { return faultNoJoin } })
		env.assertMachines(1)
		env.applyAndWait(time.Minute, func() { env.fault = func() fault { return noFault } })
		env.assertMachines(1, "has not joined within 40s", "has joined after")
	})
}

func TestRun_ReplacesLostMachines(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		env.applyAndWait(time.Minute, func() { env.needed = 5 })
		var parked string
		env.applyAndWait(20*time.Second, func() {
			names := env.listOwnedMachines()
			delete(env.vms, names[0])
			env.vms[names[1]].down, env.vms[names[2]].silent = true, true
		})
		env.assertMachines(6, "no longer running")
		env.applyAndWait(time.Minute, func() {})
		env.assertMachines(5, "not reported or responded")
		env.applyAndWait(5*time.Minute, func() {
			parked = env.listOwnedMachines()[4]
			env.vms[parked].down, env.vms[parked].reserved = true, true
		})
		env.assertMachines(6)
	})
}

func TestRun_PartitionedControllerKeepsJoinedMachines(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		env.applyAndWait(time.Minute, func() { env.needed = 3 })
		var before []string
		env.applyAndWait(10*time.Minute, func() { before, env.unreachable = env.listOwnedMachines(), true })
		env.applyAndWait(0, func() {
			if slices.ContainsFunc(before, func(name string) bool { return env.vms[name] == nil }) {
				env.Errorf("had %v, have %v", before, env.listOwnedMachines())
			}
		})
	})
}

func TestRun_AdoptsServingMachinesAfterRestore(t *testing.T) {
	runScenario(t, 1, func(env *testEnv) {
		var backup []byte
		env.applyAndWait(time.Minute, func() { env.needed = 1 })
		env.applyAndWait(time.Minute, func() { backup, env.needed = env.disk, 3 })
		env.stop()
		env.disk = backup
		env.restart()
		env.applyAndWait(time.Minute, func() {})
		env.assertMachines(3)
		if env.creationCount != 3 {
			env.Errorf("%d were created", env.creationCount)
		}
	})
}

// The environment continuously checks that intent is stored before each call, and that no serving machine
// is terminated.
func TestRun_LeaksNoMachineUnderFaults(t *testing.T) {
	for seed := range uint64(12) {
		runScenario(t, seed, func(env *testEnv) {
			env.applyAndWait(0, func() {
				env.fault = func() fault { return fault(max(env.random.IntN(int(2*faultCount))-int(faultCount), 0)) }
			})
			for range 30 {
				var crash bool
				var pause time.Duration
				env.applyAndWait(0, func() {
					env.needed, env.diskFull = 1+env.random.IntN(6), env.random.IntN(8) == 0
					crash, pause = env.random.IntN(3) == 0, time.Duration(env.random.IntN(8000))*time.Millisecond
				})
				time.Sleep(pause)
				if crash {
					env.restart()
				}
			}
			env.applyAndWait(7*time.Minute, func() {
				env.needed, env.diskFull, env.fault = 2, false, func() fault { return noFault }
			})
			env.assertMachines(2)
		})
	}
}

func TestInventory_ReadsVersion1(t *testing.T) {
	fixture, err := os.ReadFile("testdata/ledger-v1.json")
	testutil.Must(t, err)
	runScenario(t, 1, func(env *testEnv) {
		env.stop()
		env.disk, env.needed = fixture, 1
		for _, r := range env.loadInventory().Records {
			env.vms[r.Name] = &vm{providerName: "cloud", silent: r.Stage != Joined}
		}
		env.restart()
		env.applyAndWait(5*time.Second, func() {})
		env.assertMachines(1, "destroying web-k3j2h4g5-bbbbbbbb: the controller stopped during its creation",
			"web-k3j2h4g5-cccccccc was destroyed")
	})
	if (Inventory{Version: inventoryVersion + 1}).Check() == nil {
		t.Error("a later format is accepted")
	}
}
