//go:build e2e

package operator_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
)

func TestCommands(t *testing.T) {
	s := startSite(t, siteOptions{count: 2, instance: ", memory_limit: 256MiB"})
	traffic := s.startLoad()
	follower := s.h.Start("follower", s.h.Bin("panaceactl"), "events", "--follow", "--output", "json", "--data-dir", s.DataDir)
	one, other := s.findInstance(fleet.Active), s.findInstance(fleet.Standby)
	status := decodeJSON[api.Status](s, s.expectCtl(exitSuccess, "", "status", "--output", "json"))
	if len(status.Pools[0].Instances) != 2 {
		t.Errorf("expected two instances, got %+v", status)
	}
	s.h.WaitUntil(harness.DefaultTimeout, "a sample", func() bool {
		return s.findInstance(fleet.Active).Use[fleet.Memory].Used.Known
	})
	s.expectCtl(exitSuccess, "256 MiB", "explain", one.ID)

	s.expectCtl(exitSuccess, one.ID, "drain", one.ID, "--wait", "--reason", "kernel upgrade")
	if drained := s.findInstance(fleet.Draining); drained.ID != one.ID || drained.InFlight > 0 {
		t.Errorf("after drain --wait, got %+v", drained)
	}
	s.expectCtl(exitSuccess, "drained until released", "status")
	s.expectCtl(exitFailure, "the only instance that can serve", "drain", other.ID)
	s.expectCtl(exitFailure, "release it first", "rejuvenate", one.ID)
	s.expectCtl(exitSuccess, "released", "release", one.ID)
	s.WaitUntilSettled("web")

	s.expectCtl(exitSuccess, "rejuvenation requested", "rejuvenate", "web", "--wait")
	if pool := s.WaitUntilSettled("web"); pool.Rejuvenations != 2 || pool.Crashes > 0 {
		t.Errorf("after rejuvenating the pool, got %+v", pool)
	}
	s.h.AssertNoFailedRequests(traffic)

	s.expectCtl(exitSuccess, "kernel upgrade", "events", "--kind", "operator")
	s.h.WaitUntil(harness.DefaultTimeout, "events --follow", func() bool {
		return strings.Count(follower.Output(), `"kind":"rejuvenated"`) == 2
	})
	s.expectCtl(exitFailure, "nobody", "explain", "nobody")
	s.expectCtl(exitFailure, "no rejuvenation is waiting", "approve")
	s.expectCtl(exitUsage, "--help", "drain")
	s.expectCtl(exitUsage, "--help", "status", "--output", "xml")
}

func TestCredentials(t *testing.T) {
	s := startSite(t, siteOptions{count: 1})
	for _, c := range []struct {
		tokenFile, command string
		code               int
	}{
		{filepath.Join(s.DataDir, api.ReadOnlyTokenFile), "status", exitSuccess},
		{filepath.Join(s.DataDir, api.ReadOnlyTokenFile), "hold", exitFailure},
		{s.h.WriteFile("stale.token", "stale"), "status", exitFailure},
		{filepath.Join(s.DataDir, api.OperatorTokenFile), "hold", exitSuccess},
	} {
		p := s.h.Start("remote", s.h.Bin("panaceactl"), c.command, "--api", s.API, "--token-file", c.tokenFile)
		if code := p.ExitCode(); code != c.code {
			t.Errorf("%s with %s exited with status %d, expected %d", c.command, filepath.Base(c.tokenFile), code, c.code)
		}
	}
}

func TestHold_SurvivesRestartAndExpires(t *testing.T) {
	s := startSite(t, siteOptions{count: 2, pool: ", mode: observe, triggers: {age: 5s}"})
	s.expectCtl(exitSuccess, "on hold", "hold", "web", "--for", "1h", "--reason", "black friday")
	s.Controller.Kill()
	s.h.Must(s.WriteConfig(s.formatPools(", triggers: {age: 5s}")))
	s.Controller = s.h.Restart(s.Controller)
	s.WaitForAPI()
	s.expectCtl(exitSuccess, "black friday", "status")
	s.h.WaitUntil(harness.DefaultTimeout, "a restart to be blocked by the hold", func() bool {
		request := s.findInstance(fleet.Active).Request
		return request != nil && request.Waiting == "on hold"
	})
	s.expectNoDrainOrCrash()
	s.expectCtl(exitSuccess, "on hold", "hold", "web", "--for", "1s")
	s.waitForEvent(fleet.EventOperator, "hold expired")
	s.WaitForRejuvenations("web", 1, harness.DefaultTimeout)
}

func TestWait_TimesOutWithZeroBudget(t *testing.T) {
	s := startSite(t, siteOptions{count: 1, pool: ", budget: 0"})
	s.expectCtl(exitTimeout, "the budget allows 0", "rejuvenate", "web", "--wait", "--timeout", "10s")
	s.expectNoDrainOrCrash()
}

func TestEvidenceHook(t *testing.T) {
	// The hook sees the old run alive, and then hangs.
	s := startSite(t, siteOptions{
		count: 2, instance: `, evidence: {timeout: 10s, command: [sh, -c, "cat /proc/$PANACEA_PID/comm > dump; sleep 600"]}`,
	})
	traffic := s.startLoad()
	s.expectCtl(exitSuccess, "", "rejuvenate", s.findInstance(fleet.Active).ID, "--wait", "--timeout", "2m")
	evidenceDirectory := s.waitForEvent(fleet.EventRejuvenated, "").Evidence
	s.expectCtl(exitSuccess, evidenceDirectory, "events")
	if dump, err := os.ReadFile(filepath.Join(evidenceDirectory, "dump")); string(dump) != "panacea-lab\n" {
		t.Errorf("the evidence is %q: %v", dump, err)
	}
	s.h.AssertNoFailedRequests(traffic)
}
