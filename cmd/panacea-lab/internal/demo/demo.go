// Package demo compares an aging service under the real controller and agents with the same service, under
// the same load, that is restarted only after a crash, with and without a standby.
package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"panacea/controller/api"
	"panacea/internal/lab"
	"panacea/internal/lab/testenv"
)

// Options choose what is shown.
type Options struct {
	Fault    lab.Fault
	Duration time.Duration
	// Sites above one shows a federation.
	Sites int
}

const (
	frameInterval = 250 * time.Millisecond
	startTimeout  = time.Minute
	// The second pool only observes, so it has the standby and the balancer, but no rejuvenation.
	protectedPool, failoverPool = "web", "failover"
)

type demo struct {
	Options
	scenario
	env        *testenv.Environment
	executable string

	site                             *testenv.Site
	client                           *api.Client
	protected, failover, unprotected variant
	unprotectedCrashes               atomic.Uint64
	nextEvent                        uint64
}

// A variant is one of the deployments that are compared.
type variant struct {
	address string
	traffic *lab.Traffic
	mu      sync.Mutex
	// failures has an entry for each second.
	failures []int
}

// Run shows the demo on out until options.Duration elapses or ctx is canceled, and then prints the summary.
func Run(ctx context.Context, options Options, out *os.File) (err error) {
	d := &demo{Options: options, scenario: scenarios[options.Fault]}
	if d.description == "" {
		return fmt.Errorf("unknown leak %q: use memory, threads, fds or slow", options.Fault)
	}
	if options.Duration < time.Second || options.Duration > 24*time.Hour {
		return errors.New("the duration must be from 1s to 24h")
	}
	if options.Sites < 1 || options.Sites == 2 || options.Sites > len(siteNames) {
		return fmt.Errorf("the demo shows one site, or 3 to %d", len(siteNames))
	}
	if d.executable, err = os.Executable(); err != nil {
		return err
	}
	if d.env, err = testenv.New(); err != nil {
		return err
	}
	supervising, stop := context.WithCancel(context.Background())
	var supervisor sync.WaitGroup
	defer func() {
		stop()
		supervisor.Wait()
		err = errors.Join(err, d.env.StopAll())
		if err != nil && ctx.Err() == nil {
			err = fmt.Errorf("%w; the logs are in %s", err, d.env.Dir)
		} else {
			err = os.RemoveAll(d.env.Dir)
		}
	}()
	if d.Sites > 1 {
		return d.showSites(ctx, newScreen(out))
	}
	port, err := d.env.Ports(3)
	if err != nil {
		return err
	}
	d.protected.address, d.unprotected.address, d.failover.address = testenv.Loopback(port), testenv.Loopback(port+1), testenv.Loopback(port+2)
	fmt.Fprintln(out, "Starting a controller, two agents and the service...")
	supervisor.Go(func() { d.superviseUnprotected(supervising, port+1) })
	if err := d.startSite(ctx); err != nil {
		return err
	}
	defer d.client.Close()
	return d.runComparison(ctx, newScreen(out))
}

// superviseUnprotected restarts the service whenever it exits, as a service manager would.
func (d *demo) superviseUnprotected(ctx context.Context, port int) {
	for {
		service, err := d.env.Start("alone", append(d.buildCommand(d.executable, d.Fault), "--port", strconv.Itoa(port))...)
		if err != nil {
			return // startSite then times out
		}
		select {
		case <-ctx.Done():
			return
		case <-service.Done():
			d.unprotectedCrashes.Add(1)
		}
	}
}

func (d *demo) startSite(ctx context.Context) (err error) {
	pool := func(name, mode string, s *variant) string {
		return fmt.Sprintf("- name: %s\n  mode: %s\n  listen: %q\n  health: {path: /health}\n  %s\n", name, mode, s.address, d.pool)
	}
	d.site, err = d.env.StartSite(filepath.Dir(d.executable), "demo",
		"pools:\n"+pool(protectedPool, "automatic", &d.protected)+pool(failoverPool, "observe", &d.failover))
	if err != nil {
		return err
	}
	command, err := json.Marshal(d.buildCommand(d.executable, d.Fault))
	if err != nil {
		return err
	}
	for _, name := range []string{"vm1", "vm2"} {
		port, err := d.env.Ports(2)
		if err != nil {
			return err
		}
		var settings strings.Builder
		settings.WriteString("instances:\n")
		for i, pool := range []string{protectedPool, failoverPool} {
			fmt.Fprintf(&settings, "- pool: %s\n  port: %d\n  process: {command: %s}\n  %s\n", pool, port+i, command, d.instance)
		}
		if _, err := d.site.StartAgent(name, settings.String()); err != nil {
			return err
		}
	}
	for timeout := time.After(startTimeout); !d.isReady(ctx); {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-d.site.Controller.Done():
			return errors.New("the controller stopped")
		case <-timeout:
			return errors.New("timed out waiting for the service to start")
		case <-time.After(frameInterval / 2):
		}
	}
	return nil
}

func (d *demo) isReady(ctx context.Context) bool {
	if d.client == nil {
		d.client, _ = api.NewClient(api.Access{DataDir: d.site.DataDir}) // nil until the controller is up
		return false
	}
	status, err := api.Call(ctx, d.client, api.GetStatus, api.PoolQuery{})
	if err != nil || slices.ContainsFunc(status.Pools, func(p api.PoolStatus) bool { return p.Serving == 0 }) {
		return false
	}
	conn, err := net.Dial("tcp", d.unprotected.address)
	return err == nil && conn.Close() == nil
}

func (s *variant) start(ctx context.Context, startedAt time.Time, duration time.Duration) (err error) {
	s.failures = make([]int, int(duration.Seconds())+1)
	s.traffic, err = lab.Load{URL: "http://" + s.address, Duration: duration, Rate: lab.Steady(requestRate),
		Observe: func(o lab.Outcome) {
			if o.Err != nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.failures[min(int(o.Due.Sub(startedAt).Seconds()), len(s.failures)-1)]++
			}
		}}.Start(ctx)
	return err
}

func (s *variant) collectStats(crashes uint64) variantStats {
	result := s.traffic.Result()
	s.mu.Lock()
	defer s.mu.Unlock()
	return variantStats{Result: result, crashes: crashes, failures: append([]int(nil), s.failures...)}
}

func (d *demo) runComparison(ctx context.Context, screen *screen) error {
	startedAt, variants := time.Now(), []*variant{&d.protected, &d.failover, &d.unprotected}
	for _, s := range variants {
		if err := s.start(ctx, startedAt, d.Duration); err != nil {
			return err
		}
	}
	ctl := shortenPath(filepath.Join(filepath.Dir(d.executable), "panaceactl"))
	screen.print(
		fmt.Sprintf("This service %s, and takes a second to start.", d.description),
		fmt.Sprintf("Each deployment receives %d GETs and POSTs per second. Panacea has no trained model.", requestRate),
		"Dashboard: "+cyan+d.client.DashboardURL()+reset,
		"Or:        "+ctl+" status --data-dir "+d.site.DataDir, "")
	now := frame{startedAt: startedAt, duration: d.Duration, resource: d.resource}
	for last := false; !last; time.Sleep(frameInterval) {
		last = ctx.Err() != nil || time.Since(startedAt) >= d.Duration
		if last {
			for _, s := range variants {
				s.traffic.Stop()
			}
		}
		if err := d.updateFrame(context.WithoutCancel(ctx), &now); err != nil {
			return err
		}
		screen.draw(now)
	}
	screen.print(now.renderSummary()...)
	screen.print("", "Protect your own service:", "  "+ctl+" run --listen :8080 --memory-limit 512MiB -- node server.js")
	return nil
}

// shortenPath returns path relative to the working directory, if it is inside it.
func shortenPath(path string) string {
	here, _ := os.Getwd() // on error the path stays absolute
	if relative, err := filepath.Rel(here, path); err == nil && filepath.IsLocal(relative) {
		return "./" + relative
	}
	return path
}

func (d *demo) updateFrame(ctx context.Context, f *frame) error {
	status, err := api.Call(ctx, d.client, api.GetStatus, api.PoolQuery{})
	if err != nil {
		return err
	}
	events, err := api.Call(ctx, d.client, api.GetEvents, api.EventQuery{After: &d.nextEvent, Target: protectedPool})
	if err != nil {
		return err
	}
	d.nextEvent, f.elapsed = events.Next, min(time.Since(f.startedAt), f.duration)
	for _, pool := range status.Pools {
		if pool.Name == protectedPool {
			f.pool, f.protected = pool, d.protected.collectStats(pool.Crashes)
		} else {
			f.failover = d.failover.collectStats(pool.Crashes)
		}
	}
	f.unprotected = d.unprotected.collectStats(d.unprotectedCrashes.Load())
	f.addEvents(events.Events)
	return nil
}
