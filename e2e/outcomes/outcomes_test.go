//go:build e2e

// Package outcomes_test checks, with a Node.js service and default settings, that health follows the outcomes of requests.
package outcomes_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

// service reads its behavior from the file in argv[2] at its start. SIGUSR2 blocks its event loop.
const service = `
const release = require('fs').readFileSync(process.argv[2], 'utf8');
process.on('SIGUSR2', () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0));
if (release === 'exits') setTimeout(() => process.exit(1), 2000);
require('http').createServer((request, response) => request.resume().on('end', () => {
  response.statusCode = release === 'errors' ? 500 : 200;
  response.end('ok');
})).listen(process.env.PORT, '127.0.0.1');
`

type fixture struct {
	*harness.Site
	h       *harness.Harness
	traffic *lab.Traffic
}

// startFixture starts one active instance and one standby, and returns after 100 requests.
func startFixture(t *testing.T) fixture {
	t.Helper()
	t.Parallel()
	h := harness.New(t)
	h.RequirePrograms("node")
	listen, script, release := h.AllocateAddress(), h.WriteFile("service.js", service), h.WriteFile("release", "good")
	f := fixture{h: h, Site: h.StartController("site", fmt.Sprintf("pools: [{name: web, listen: %q}]\n", listen))}
	f.AddAgent("vm", fmt.Sprintf("instances: [{pool: web, port: %d, count: 2, process: {command: [node, %q, %q]}}]",
		h.AllocatePorts(2), script, release))
	f.WaitUntilSettled("web")
	f.traffic = h.StartLoad(lab.Load{
		URL: "http://" + listen, Rate: lab.Steady(15), Timeout: 10 * time.Second, Concurrency: 200, AnyService: true,
	})
	f.waitForRequests(100)
	return f
}

func (f fixture) waitForRequests(count int) {
	target := f.traffic.Result().Sent + count
	f.h.WaitUntil(harness.DefaultTimeout, "requests to finish", func() bool { return f.traffic.Result().Sent >= target })
}

func (f fixture) findInstance(state fleet.State) api.InstanceStatus {
	f.h.T.Helper()
	instances := f.Pool("web").Instances
	index := slices.IndexFunc(instances, func(inst api.InstanceStatus) bool { return inst.State == state })
	if index < 0 {
		f.h.T.Fatalf("no instance is %s: %+v", state, instances)
	}
	return instances[index]
}

func (f fixture) waitUntilDegraded() {
	f.h.WaitUntil(harness.DefaultTimeout, "status --check to exit with 4", func() bool {
		output, code := f.RunCtl("status", "web", "--check")
		return code == 4 && strings.Contains(output, "HTTP probe")
	})
}

func TestHungInstance_IsReplaced(t *testing.T) {
	f := startFixture(t)
	f.h.Must(syscall.Kill(f.findInstance(fleet.Active).Run.PID, syscall.SIGUSR2))
	f.waitUntilDegraded()
	f.WaitForRejuvenations("web", 1, harness.DefaultTimeout)
	if result := f.traffic.Result(); 4*result.Failed > result.Sent {
		t.Errorf("%v; expected under a quarter to fail", result)
	}
}

func TestHungStandby_DoesNotTakeOver(t *testing.T) {
	f := startFixture(t)
	f.h.Must(syscall.Kill(f.findInstance(fleet.Standby).Run.PID, syscall.SIGUSR2))
	f.waitForRequests(60) // outlasts any earlier probe
	f.MustRunCtl("rejuvenate", f.findInstance(fleet.Active).ID)
	f.waitUntilDegraded()
	if result := f.traffic.Result(); result.Failed > 0 {
		t.Errorf("%v; expected none to fail", result)
	}
}

func TestBadRelease_StopsRollOut(t *testing.T) {
	t.Parallel()
	for release, maxFailedCount := range map[string]int{"exits": 0, "errors": 15} {
		t.Run(release, func(t *testing.T) {
			f := startFixture(t)
			oldRun := f.findInstance(fleet.Active).Run
			f.h.WriteFile("release", release)
			if output, code := f.RunCtl("rejuvenate", "web", "--wait", "--timeout", "1m"); code != 1 {
				t.Fatalf("exit code %d, expected 1:\n%s", code, output)
			}
			f.waitForRequests(60)
			if !slices.ContainsFunc(f.Pool("web").Instances, func(inst api.InstanceStatus) bool {
				return inst.Run == oldRun && inst.State == fleet.Active && inst.Request == nil
			}) {
				t.Errorf("run %s is not active: %+v", oldRun, f.Pool("web"))
			}
			if result := f.traffic.Result(); result.Failed > maxFailedCount {
				t.Errorf("%v; expected at most %d to fail", result, maxFailedCount)
			}
		})
	}
}
