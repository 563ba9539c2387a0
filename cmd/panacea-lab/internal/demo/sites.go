package demo

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"panacea/controller/api"
	"panacea/internal/lab"
	"panacea/internal/lab/testenv"
)

var siteNames = []string{"paris", "dublin", "oslo", "boston", "dallas", "toronto", "tokyo", "sydney"}

// A site has two instances, each of which serves 50 requests a second at most.
const baseRate, instanceCapacity = 40, 45

type federatedSite struct {
	*testenv.Site
	client  *api.Client
	address string
	rate    atomic.Int64
	traffic *lab.Traffic
}

// A federationDemo shows sites that share a pool.
type federationDemo struct {
	*demo
	sites      []*federatedSite
	eventLines []string
}

// A scriptStep runs once the fraction startFraction of the demo's duration has elapsed.
type scriptStep struct {
	startFraction float64
	run           func(context.Context) (message string, err error)
}

func (d *demo) showSites(ctx context.Context, screen *screen) error {
	screen.print(fmt.Sprintf("Starting %d sites, each with a controller, an agent and two instances...", d.Sites))
	f := &federationDemo{demo: d}
	starting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := f.start(starting); err != nil {
		return err
	}
	for _, s := range f.sites {
		s.rate.Store(baseRate)
		var err error
		load := lab.Load{URL: "http://" + s.address, Duration: d.Duration, Concurrency: 256,
			Rate: func(time.Duration) float64 { return float64(s.rate.Load()) }}
		if s.traffic, err = load.Start(ctx); err != nil {
			return err
		}
	}
	screen.print(fmt.Sprintf("Each site has its own clients, and a capacity of %d req/s.", 2*instanceCapacity),
		"Details: "+shortenPath(filepath.Join(filepath.Dir(d.executable),
			"panaceactl"))+" sites --data-dir "+f.sites[1].DataDir, "")
	return f.runScript(ctx, screen)
}

func (f *federationDemo) start(ctx context.Context) error {
	var founder string
	for _, name := range siteNames[:f.Sites] {
		port, err := f.env.Ports(4)
		if err != nil {
			return err
		}
		s, join := &federatedSite{address: testenv.Loopback(port)}, ""
		if founder == "" {
			founder = testenv.Loopback(port + 1)
		} else if err := retryUntilSuccess(ctx, func() error {
			invitation, err := api.Call(ctx, f.sites[0].client, api.InviteSite, api.Invitation{Name: name})
			join = fmt.Sprintf(", join: %q, token: %s", founder, invitation.Token)
			return err
		}); err != nil {
			return err
		}
		s.Site, err = f.env.StartSite(filepath.Dir(f.executable), name, fmt.Sprintf(
			"federation: {listen: %q%s}\npools: [{name: %s, listen: %q, standby: 0, share: {send_to: [%s], capacity: %d}}]",
			testenv.Loopback(port+1), join, protectedPool, s.address, strings.Join(siteNames[:f.Sites], ", "), instanceCapacity))
		if err != nil {
			return err
		}
		_, err = s.StartAgent("vm", fmt.Sprintf(
			"instances: [{pool: %s, port: %d, count: 2, process: {command: [%q, serve, --name, %s, --service-time, "+
				"40ms, --workers, '2']}}]",
			protectedPool, port+2, f.executable, name))
		if err == nil {
			err = retryUntilSuccess(ctx, func() (err error) {
				s.client, err = api.NewClient(api.Access{DataDir: s.DataDir})
				return err
			})
		}
		if err != nil {
			return err
		}
		f.sites = append(f.sites, s)
	}
	return retryUntilSuccess(ctx, func() error {
		view, err := f.fetchSites(ctx)
		if err == nil && (len(view.Pools) < f.Sites ||
			slices.ContainsFunc(view.Pools, func(p api.SharedPool) bool { return p.Instances < 2 })) {
			return errors.New("timed out waiting for the sites to start")
		}
		return err
	})
}

// retryUntilSuccess returns try's last error if ctx ends before it succeeds.
func retryUntilSuccess(ctx context.Context, try func() error) error {
	for ; ; time.Sleep(frameInterval / 2) {
		if err := try(); err == nil || ctx.Err() != nil {
			return err
		}
	}
}

// fetchSites queries the second site, since the first is the one that is killed.
func (f *federationDemo) fetchSites(ctx context.Context) (api.Sites, error) {
	return api.Call(ctx, f.sites[1].client, api.GetSites, api.None{})
}

func (f *federationDemo) buildScript() []scriptStep {
	first, second, third := f.sites[0], f.sites[1], f.sites[2]
	setRate := func(rate int64, message string) func(context.Context) (string, error) {
		return func(context.Context) (string, error) {
			third.rate.Store(rate)
			return message, nil
		}
	}
	callSiteEndpoint := func(endpoint api.Endpoint[api.SiteName, api.None], command string) func(context.Context) (string, error) {
		return func(ctx context.Context) (string, error) {
			_, err := api.Call(ctx, second.client, endpoint, api.SiteName{Site: second.Name})
			return "panaceactl sites " + command + " " + second.Name, err
		}
	}
	return []scriptStep{
		{0.1, setRate(3*baseRate, "the load at "+third.Name+" triples")},
		{0.35, setRate(baseRate, "the load at "+third.Name+" returns to normal")},
		{0.45, callSiteEndpoint(api.EvacuateSite, "evacuate")},
		{0.65, callSiteEndpoint(api.RestoreSite, "restore")},
		{0.85, func(context.Context) (string, error) {
			first.traffic.Stop()
			first.Controller.Kill()
			return first.Name + " loses its clients, and its controller is killed", nil
		}},
	}
}

func (f *federationDemo) runScript(ctx context.Context, screen *screen) error {
	startedAt, steps, calls := time.Now(), f.buildScript(), context.WithoutCancel(ctx)
	var manager string
	var logged time.Duration
	addEvent := func(what string) {
		f.eventLines = append(f.eventLines, "  "+dim+formatElapsed(time.Since(startedAt))+reset+" "+what)
		if !screen.isTerminal {
			screen.print(f.eventLines[len(f.eventLines)-1])
		}
	}
	for last := false; !last; time.Sleep(frameInterval) {
		elapsed := time.Since(startedAt)
		last = ctx.Err() != nil || elapsed >= f.Duration
		if last {
			for _, s := range f.sites {
				s.traffic.Stop()
			}
		} else if len(steps) > 0 && elapsed.Seconds() >= steps[0].startFraction*f.Duration.Seconds() {
			message, err := steps[0].run(calls)
			if err != nil {
				return err
			}
			addEvent(yellow + message + reset)
			steps = steps[1:]
		}
		view, err := f.fetchSites(calls)
		if err != nil {
			return err
		}
		if view.Manager != "" && view.Manager != manager {
			manager = view.Manager
			addEvent(cyan + manager + " is the manager" + reset)
		}
		switch lines := f.renderSites(view); {
		case screen.isTerminal:
			recentEvents := make([]string, len(f.buildScript())+2)
			copy(recentEvents, f.eventLines[max(0, len(f.eventLines)-len(recentEvents)):])
			screen.redraw(slices.Concat(lines, []string{""}, recentEvents))
		case last || elapsed-logged >= f.Duration/10:
			logged = elapsed
			screen.print(lines...)
		}
	}
	return nil
}

func (f *federationDemo) renderSites(view api.Sites) (lines []string) {
	for _, s := range f.sites {
		role, where := "", dim+"unreachable"+reset
		if s.Name == view.Manager {
			role = "manager"
		}
		reachable := slices.ContainsFunc(view.Sites, func(other api.Site) bool { return other.Name == s.Name && other.Reachable })
		if i := slices.IndexFunc(view.Pools, func(p api.SharedPool) bool { return p.Site == s.Name }); reachable && i >= 0 {
			where = f.formatShares(view.Pools[i])
		} else if reachable {
			where = ""
		}
		result, style := s.traffic.Result(), green
		if result.Failed > 0 {
			style = red
		}
		lines = append(lines, fmt.Sprintf("%s%-8s%s%s%-8s%s%6d sent, %s%d failed%s  %s", bold, s.Name, reset, cyan,
			role, reset, result.Sent, style, result.Failed, reset, where))
	}
	return lines
}

func (f *federationDemo) formatShares(pool api.SharedPool) string {
	local, sent := 1.0, ""
	for _, s := range f.sites {
		if share := pool.Shares[s.Name]; share > 0 {
			local, sent = local-share, sent+fmt.Sprintf(" %.0f%% to %s", 100*share, s.Name)
		}
	}
	kept := min(max(int(gaugeWidth*local+0.5), 0), gaugeWidth)
	return fmt.Sprintf("%3.0f req/s %s%s%s%s%s%s", pool.Demand, green, strings.Repeat("█", kept), yellow,
		strings.Repeat("▒", gaugeWidth-kept), sent, reset)
}
