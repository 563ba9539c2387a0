//go:build e2e

// Package operator_test sets a site up and operates it as the manual says, through the real binaries.
package operator_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
	"panacea/internal/lab/testenv"
)

// The exit codes of panaceactl.
const (
	exitSuccess = iota
	exitFailure
	exitUsage
	exitUnreachable
	exitDegraded
	exitTimeout
)

// A site has one pool, web, whose instances are on one agent, vm.
type site struct {
	*harness.Site
	h      *harness.Harness
	agent  *testenv.Process
	listen string
}

// siteOptions describes a site. pool and instance are further config keys, each with a comma before it,
// and flags further arguments of the service in the same form.
type siteOptions struct {
	count                 int
	pool, instance, flags string
}

func startSite(t *testing.T, options siteOptions) site {
	t.Helper()
	t.Parallel()
	h := harness.New(t)
	s := site{h: h, listen: h.AllocateAddress()}
	s.Site = h.StartController("site", s.formatPools(options.pool))
	s.URL = "http://" + s.listen
	s.agent = s.AddAgent("vm", fmt.Sprintf(
		"instances: [{pool: web, port: %d, count: %d, process: {command: [%q, serve, --service-time, 200ms %s]} %s}]",
		h.AllocatePorts(options.count), options.count, h.Bin("panacea-lab"), options.flags, options.instance))
	s.WaitUntilSettled("web")
	return s
}

func (s site) formatPools(keys string) string {
	return fmt.Sprintf("pools:\n- {name: web, listen: %q %s}\n", s.listen, keys)
}

// startLoad keeps about four requests in flight.
func (s site) startLoad() *lab.Traffic {
	s.h.T.Helper()
	traffic := s.h.StartLoad(lab.Load{URL: s.URL, Rate: lab.Steady(20)})
	s.h.WaitUntil(harness.DefaultTimeout, "the first reply", func() bool { return traffic.Result().Sent > 0 })
	return traffic
}

// expectCtl runs a panaceactl command, and checks its exit code and that it prints some text.
func (s site) expectCtl(code int, text string, arguments ...string) string {
	s.h.T.Helper()
	output, got := s.RunCtl(arguments...)
	if got != code || !strings.Contains(output, text) {
		s.h.T.Fatalf("panaceactl %q: expected exit code %d and %q, got %d and:\n%s", arguments, code, text, got, output)
	}
	return output
}

func (s site) findInstance(state fleet.State) api.InstanceStatus {
	s.h.T.Helper()
	instances := s.Pool("").Instances
	i := slices.IndexFunc(instances, func(i api.InstanceStatus) bool { return i.State == state })
	if i < 0 {
		s.h.T.Fatalf("no instance is %s: %+v", state, instances)
	}
	return instances[i]
}

func (s site) waitForEvent(kind fleet.EventKind, text string) (found fleet.Event) {
	s.h.T.Helper()
	s.h.WaitUntil(2*harness.DefaultTimeout, fmt.Sprintf("an event %s with %q", kind, text), func() bool {
		return slices.ContainsFunc(s.Events(kind), func(event fleet.Event) bool {
			found = event
			return strings.Contains(event.Message, text)
		})
	})
	return found
}

// waitUntilRequestBlocked waits until the arbiter has evaluated the active instance's restart request, and
// blocked it with a reason that contains text.
func (s site) waitUntilRequestBlocked(text string) {
	s.h.T.Helper()
	s.h.WaitUntil(harness.DefaultTimeout, fmt.Sprintf("a restart request to be blocked with %q", text), func() bool {
		request := s.findInstance(fleet.Active).Request
		return request != nil && strings.Contains(request.Waiting, text)
	})
}

func (s site) expectNoDrainOrCrash() {
	s.h.T.Helper()
	if events := slices.Concat(s.Events(fleet.EventDraining), s.Events(fleet.EventCrashed)); len(events) > 0 {
		s.h.T.Fatalf("expected no instance taken out of service, got %+v", events)
	}
}

func decodeJSON[T any](s site, text string) (value T) {
	s.h.T.Helper()
	s.h.Must(json.Unmarshal([]byte(text), &value))
	return value
}
