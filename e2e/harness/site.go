package harness

import (
	"context"
	"slices"
	"time"

	"panacea/controller/api"
	"panacea/internal/fleet"
	"panacea/internal/lab/testenv"
)

// Site is a running controller.
type Site struct {
	*testenv.Site
	// URL is where clients connect. StartStandalone sets it.
	URL string

	h *Harness
}

// StartController starts a controller and waits for its API. Its config is settings, such as pools, after
// the keys site, data_dir, api and agents.
func (h *Harness) StartController(name, settings string) *Site {
	h.T.Helper()
	h.Bin("panacea-controller")
	started, err := h.StartSite(BinDir(), name, settings)
	h.Must(err)
	return h.Attach(started)
}

// Attach waits for the API of a controller that has been started, given its name, process and data directory.
func (h *Harness) Attach(started *testenv.Site) *Site {
	h.T.Helper()
	s := &Site{Site: started, h: h}
	s.WaitForAPI()
	return s
}

// StartStandalone starts `panaceactl run` with further arguments, which end in the command, and waits until
// its pool serves. Controller is the `run` process, and no agent can be added.
func (h *Harness) StartStandalone(arguments ...string) *Site {
	h.T.Helper()
	listen := h.AllocateAddress()
	s := &Site{
		Site: &testenv.Site{Name: "run", API: h.AllocateAddress(), DataDir: h.Path("run")}, URL: "http://" + listen + "/", h: h,
	}
	s.Controller = h.Start(s.Name, slices.Concat(
		[]string{h.Bin("panaceactl"), "run", "--listen", listen, "--api", s.API, "--data-dir", s.DataDir}, arguments)...)
	s.WaitForAPI()
	s.WaitUntilSettled("")
	return s
}

// AddAgent starts an agent that joins the site. Its config is settings, such as instances, after
// the keys name, data_dir, controller and token.
func (s *Site) AddAgent(name, settings string) *testenv.Process {
	s.h.T.Helper()
	agent, err := s.StartAgent(name, settings)
	s.h.Must(err)
	return agent
}

// TryCall calls the site's API as its operator.
func TryCall[In, Out any](s *Site, endpoint api.Endpoint[In, Out], in In) (out Out, err error) {
	client, err := api.NewClient(api.Access{DataDir: s.DataDir})
	if err != nil {
		return out, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	return api.Call(ctx, client, endpoint, in)
}

// Call is TryCall for a call that must succeed.
func Call[In, Out any](s *Site, endpoint api.Endpoint[In, Out], in In) Out {
	s.h.T.Helper()
	out, err := TryCall(s, endpoint, in)
	s.h.Must(err)
	return out
}

// WaitForAPI waits until the controller answers.
func (s *Site) WaitForAPI() {
	s.h.T.Helper()
	s.h.WaitUntil(DefaultTimeout, "the API of "+s.Name, func() bool {
		if !s.Controller.Running() {
			s.h.T.Fatalf("%s exited with status %d", s.Name, s.Controller.ExitCode())
		}
		_, err := TryCall(s, api.GetStatus, api.PoolQuery{})
		return err == nil
	})
}

// Pool is a pool's status. An empty name means the first.
func (s *Site) Pool(name string) api.PoolStatus {
	s.h.T.Helper()
	return Call(s, api.GetStatus, api.PoolQuery{Pool: name}).Pools[0]
}

// WaitUntilSettled waits until the desired number of instances serve, and all others are standby or stopped.
func (s *Site) WaitUntilSettled(pool string) api.PoolStatus {
	s.h.T.Helper()
	var status api.PoolStatus
	s.h.WaitUntil(DefaultTimeout, "the pool to settle", func() bool {
		status = s.Pool(pool)
		return status.Serving >= max(status.Desired, 1) && !slices.ContainsFunc(status.Instances, func(i api.InstanceStatus) bool {
			return i.State != fleet.Active && i.State != fleet.Standby && i.State != fleet.Stopped
		})
	})
	return status
}

// WaitForRejuvenations waits until pool has completed n rejuvenations in total. It fails on the first crash.
func (s *Site) WaitForRejuvenations(pool string, n uint64, timeout time.Duration) {
	s.h.T.Helper()
	s.h.WaitUntil(timeout, "rejuvenations", func() bool {
		status := s.Pool(pool)
		if status.Crashes > 0 {
			s.h.T.Fatalf("crashed after %d rejuvenations: %v", status.Rejuvenations, s.Events(fleet.EventCrashed))
		}
		return status.Rejuvenations >= n
	})
}

// Events returns the latest 10,000 events of a kind; of all kinds if that is empty.
func (s *Site) Events(kind fleet.EventKind) []fleet.Event {
	s.h.T.Helper()
	return Call(s, api.GetEvents, api.EventQuery{Kind: kind, Limit: api.MaxEventsPerPage}).Events
}

// RunCtl runs a panaceactl command against the site, and returns its output and its exit code.
func (s *Site) RunCtl(arguments ...string) (output string, code int) {
	s.h.T.Helper()
	return s.h.runForExitCode(slices.Concat([]string{s.h.Bin("panaceactl")}, arguments, []string{"--data-dir", s.DataDir}))
}

// MustRunCtl is RunCtl for a command that must succeed.
func (s *Site) MustRunCtl(arguments ...string) string {
	s.h.T.Helper()
	output, code := s.RunCtl(arguments...)
	if code != 0 {
		s.h.T.Fatalf("%q exited with %d: %s", arguments, code, output)
	}
	return output
}
