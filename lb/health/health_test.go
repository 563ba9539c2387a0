package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"panacea/internal/config"
	"panacea/internal/fleet"
)

func TestWatch_HealthTransitions(t *testing.T) {
	errStatus := errors.New("500")
	synctest.Test(t, func(t *testing.T) {
		results := make(chan error)
		c := &Checker{HealthCheck: config.Forwarding{}.WithDefaults().Health,
			Probe: func(context.Context, string) error { return <-results }}
		w := c.Watch("", "", nil)
		defer w.Stop()
		for i, step := range []struct {
			result   error
			expected fleet.Health
		}{
			{syscall.ECONNREFUSED, fleet.Unchecked}, {nil, fleet.Healthy},
			{errStatus, fleet.Healthy}, {errStatus, fleet.Healthy}, {syscall.EMFILE, fleet.Healthy}, {errStatus,
				fleet.Unhealthy},
			{nil, fleet.Healthy}, {syscall.ECONNREFUSED, fleet.Unhealthy},
		} {
			results <- step.result
			synctest.Wait()
			if actual := w.Health(); actual != step.expected {
				t.Errorf("step %d: %s, expected %s", i, actual, step.expected)
			}
		}
	})
}

func TestComputeInterval_DefaultGrowsWithPoolSize(t *testing.T) {
	const second = time.Second
	for _, c := range []struct {
		instances           int
		set, usual, suspect time.Duration
	}{
		{400, 0, 2 * second, 2 * second}, {1000, 0, 5 * second, 2 * second}, {2100, 0, 10 * second,
			2 * second}, {1000, 3 * second, 3 * second, 3 * second},
	} {
		pass := func(context.Context, string) error { return nil }
		old, checker := &Checker{Probe: pass}, &Checker{Interval: config.Duration(c.set), Probe: pass}
		checker.Watch("", "", nil).Stop()
		for range c.instances {
			w := old.Watch("", "", nil)
			t.Cleanup(w.Stop)
			w.SetChecker(checker)
		}
		if usual, hasFailures := checker.computeInterval(false), checker.computeInterval(true); usual != c.usual ||
			hasFailures != c.suspect {
			t.Errorf("%+v: got %v and %v", c, usual, hasFailures)
		}
	}
}

func TestPathProbe(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host != "shop.test" {
			t.Errorf("host %q", r.Host)
		}
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.WriteHeader(status)
	}))
	defer server.Close()
	for status, healthy := range map[int]bool{200: true, 302: true, 404: false, 503: false} {
		c := NewChecker(config.Forwarding{Hosts: []string{"*.shop.test"},
			Health: config.HealthCheck{Path: fmt.Sprint("/", status)}}, nil)
		if err := c.Probe(t.Context(), strings.TrimPrefix(server.URL, "http://")); (err == nil) != healthy {
			t.Errorf("status %d: %v", status, err)
		}
	}
}
