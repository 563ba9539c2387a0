package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/internal/fleet"
)

// fakeController is a fake controller that returns fixed responses.
type fakeController struct {
	pool     api.PoolStatus
	affected api.Affected
	events   []fleet.Event
	scaling  api.Scaling
	refusal  string
}

func (c fakeController) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := json.NewEncoder(w)
	switch {
	case c.refusal != "":
		w.WriteHeader(http.StatusConflict)
		_ = out.Encode(api.Error{Message: c.refusal})
	case r.URL.Path == api.GetStatus.Path:
		_ = out.Encode(api.Status{Pools: []api.PoolStatus{c.pool}})
	case r.URL.Path == api.GetExplanation.Path:
		_ = out.Encode(api.Explanation{Instance: c.pool.Instances[0]})
	case r.URL.Path == api.GetScaling.Path:
		_ = out.Encode(c.scaling)
	case r.URL.Path == api.GetEvents.Path && r.URL.Query().Has("after"):
		_ = out.Encode(api.Events{})
	case r.URL.Path == api.GetEvents.Path:
		_ = out.Encode(api.Events{Events: c.events})
	default:
		_ = out.Encode(c.affected)
	}
}

func TestOperatorCommands(t *testing.T) {
	const escapeSequence = "a\x1b[2J\rb"
	pool := func(instances ...api.InstanceStatus) api.PoolStatus {
		return api.PoolStatus{Name: "shop", Desired: 1, Serving: 1, Instances: instances}
	}
	requested := api.InstanceStatus{ID: "vm/a", State: fleet.Active, Reporting: true, Run: fleet.RunID{PID: 1},
		Request: &api.Request{Goal: "restart", Waiting: "no room"}}
	restarted := api.InstanceStatus{ID: "vm/a", State: fleet.Standby, Health: fleet.Healthy, Run: fleet.RunID{PID: 2}}
	drained := api.InstanceStatus{ID: "vm/a", Drained: true, Request: &api.Request{Goal: "park"}}
	failing, exited, onProbation := restarted, restarted, restarted
	failing.Reporting, failing.Failure, exited.Exited, onProbation.Probation = true, "9 of 9 requests failed", true, true
	heapBound := api.InstanceStatus{ErrorRate: fleet.Known(0.0001), Use: map[fleet.Resource]fleet.Use{
		fleet.Memory: {Used: fleet.Known(300 << 20), Limit: fleet.Known(1 << 30)},
		fleet.Heap:   {Used: fleet.Known(200 << 20), Limit: fleet.Known(256 << 20)},
	}}
	one, whole := api.Affected{Instances: []api.InstanceStatus{requested}}, api.Affected{Pools: []string{"shop"}}
	for _, c := range []struct {
		args     string
		site     fakeController
		code     int
		expected string
	}{
		{"status --check", fakeController{pool: pool(requested)}, 0, "no room"},
		{"status --check", fakeController{pool: pool(drained)}, 0, "drained until released"},
		{"status --check", fakeController{pool: pool(restarted)}, exitDegraded, "the agent of vm/a is not reporting"},
		{"status --check", fakeController{pool: api.PoolStatus{Desired: 2, Serving: 1}}, exitDegraded, "1 of 2 instances serve"},
		{"status --check", fakeController{pool: pool(failing)}, exitDegraded, "vm/a is failing: 9 of 9 requests failed"},
		{"status --check", fakeController{pool: api.PoolStatus{ErrorRate: fleet.Known(0.8)}}, exitDegraded,
			"80% of its requests failed"},
		{"status --check", fakeController{pool: pool(requested)}, 0, "errors -,"},
		{"status", fakeController{pool: pool(heapBound)}, 0, "0.1%    200 MiB of 256 MiB (heap)"},
		{"rejuvenate a --wait", fakeController{pool: pool(failing), affected: one}, exitFailed, "9 of 9 requests failed"},
		{"rejuvenate a --wait", fakeController{pool: pool(exited), affected: one}, exitFailed, "exited unexpectedly"},
		{"rejuvenate a --wait --timeout 200ms", fakeController{pool: pool(onProbation), affected: one}, exitTimeout,
			"vm/a is standby"},
		{"rejuvenate a --wait", fakeController{pool: pool(api.InstanceStatus{ID: "vm/a", State: fleet.Stopped,
			Run: requested.Run}), affected: one}, 0, "vm/a: rejuvenated"},
		{"status", fakeController{pool: pool(api.InstanceStatus{HealthCheckError: escapeSequence})}, 0, "health check: a [2J b"},
		{"status", fakeController{pool: api.PoolStatus{Hold: &api.Pause{Until: time.Time{}.Add(time.Hour - time.Millisecond)}}}, 0, "on hold for 1h00m\n"},
		{"events", fakeController{events: []fleet.Event{{Message: escapeSequence}}}, 0, "a [2J b"},
		{"events", fakeController{events: []fleet.Event{{Instance: "vm/a", Evidence: "/dumps/1"}}}, 0,
			"evidence is in vm:/dumps/1\nEvidence stays on"},
		{"explain a", fakeController{pool: pool(api.InstanceStatus{Reporting: true, Problem: "no such program"})}, 0,
			"; no such program\nRun                none\n"},
		{"events -n 0", fakeController{events: []fleet.Event{{Message: "past"}}}, 0, "No event matches."},
		{"hold", fakeController{refusal: escapeSequence}, exitFailed, "a [2J b"},
		{"credentials rotat operator", fakeController{}, exitUsage, `unknown command "rotat"`},
		{"drain", fakeController{}, exitUsage, "Usage: panaceactl drain INSTANCE|AGENT"},
		{"drain a --wait", fakeController{pool: pool(drained), affected: one}, 0,
			"vm/a: drain requested (no room)\nvm/a: drained\n"},
		{"drain a --wait", fakeController{pool: pool(restarted), affected: one}, exitFailed, "returned to service"},
		{"rejuvenate a --wait", fakeController{pool: pool(restarted), affected: one}, 0, "rejuvenation requested"},
		{"rejuvenate a --wait", fakeController{pool: pool(), affected: one}, exitFailed, "was removed from its pool"},
		{"rejuvenate a --wait --timeout 0s", fakeController{affected: one}, exitTimeout, "vm/a is active; due (): no room"},
		{"rejuvenate shop", fakeController{affected: api.Affected{Instances: one.Instances,
			Refused: []string{"vm/b is not running"}}}, exitFailed, "vm/b is not running"},
		{"drain a --timeout 1m", fakeController{}, exitUsage, "--timeout needs --wait"},
		{"hold", fakeController{affected: whole}, 0, "pool shop: on hold for 1h00m\n"},
		{"scale shop 3 --for 2d", fakeController{affected: whole}, 0, "pool shop: scaled to 3 for 2d0h\n"},
		{"scale shop auto", fakeController{affected: whole}, 0, "pool shop: no longer scaled by an operator\n"},
		{"events -n -1", fakeController{}, exitUsage, "--limit must be from 0 to 10000"},
		{"token --ttl 0s", fakeController{}, exitUsage, "--ttl must be"},
		{"token --out absent/token", fakeController{}, exitFailed, "cannot create a file in absent"},
		{"init absent --listen :http", fakeController{}, exitUsage, `--listen ":http" is not an address`},
		{"backup /dev/null", fakeController{}, exitFailed, "is not a regular file"},
		{"backup absent/site.tar.gz", fakeController{}, exitFailed, "cannot create a file in absent: no such file"},
		{"release", fakeController{pool: pool(drained), affected: whole}, 0, "`panaceactl release vm/a`"},
		{"scale shop 1", fakeController{pool: pool(), affected: whole}, 0, "agents have only 0"},
		{"scale shop", fakeController{scaling: api.Scaling{Model: "combined"}}, 0, "combined, not trained yet"},
		{"scale shop", fakeController{scaling: api.Scaling{Override: 9, Decision: api.ScalingDecision{Desired: 3}}}, 0,
			"3, but an operator has set 9"},
		{"scale shop", fakeController{scaling: api.Scaling{Decision: api.ScalingDecision{Forecast: &api.LoadForecast{AheadSeconds: 30, Expected: 80}}}}, 0, "80 req/s in 30s"},
		{"scale shop --for 2h", fakeController{}, exitUsage, "need a number of instances"},
	} {
		t.Run(c.args, func(t *testing.T) { assertCommandResult(t, c.site, c.args, c.code, c.expected) })
	}
}

func assertCommandResult(t *testing.T, site fakeController, args string, expectedCode int, expectedOutput string) {
	server := httptest.NewServer(site)
	defer server.Close()
	t.Setenv("PANACEA_API", server.URL)
	t.Setenv("PANACEA_API_TOKEN", "any")
	root, out := newRoot(), new(strings.Builder)
	root.SetArgs(strings.Fields(args))
	root.SetOut(out)
	root.SetErr(out)
	if code := execute(t.Context(), root); code != expectedCode || !strings.Contains(out.String(), expectedOutput) {
		t.Errorf("got code %d and %q, expected %d and %q", code, out, expectedCode, expectedOutput)
	}
}
