//go:build bench

// Package overlay measures what a site's overlay costs a real agent and controller as it grows.
package overlay

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/pki/pkitest"
	"panacea/internal/wire"
	"panacea/overlay/site"
)

var members = flag.Int("members", 128, "the size of the larger site")

const window = 50 * time.Second

// The other members are the agent's own overlay code, all in this process, with no instances behind them.
func TestCost(t *testing.T) {
	for _, size := range []int{8, *members} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			h := harness.New(t)
			s := h.StartController("site", fmt.Sprintf("pools: [{name: web, listen: %q}]", h.AllocateAddress()))
			agent := func(name, settings string) int {
				return s.AddAgent(name, fmt.Sprintf("%s\ninstances: [{pool: web, port: %d, process: {command: [%q, serve]}}]",
					settings, h.AllocatePorts(1), h.Bin("panacea-lab"))).PID()
			}
			pids := map[string]int{
				"controller": s.Controller.PID(), "agent": agent("real", ""),
				"agent with no overlay": agent("apart", "overlay: {off: true}"),
			}
			s.WaitUntilSettled("")
			overlay := func() api.Overlay { return harness.Call(s, api.GetOverlay, api.None{}) }
			addMembers(h, s, overlay().Members[0].Address, size-2)
			h.WaitUntil(2*harness.DefaultTimeout, "the links to settle", func() bool { return len(overlay().Links) == 2*size })
			// Wait until memberlist stops gossiping the joins.
			time.Sleep(10*time.Second + time.Duration(size)*200*time.Millisecond)

			before := map[string]harness.Usage{}
			for name, pid := range pids {
				before[name] = h.ReadUsage(pid)
			}
			time.Sleep(window)
			for name, pid := range pids {
				after := h.ReadUsage(pid)
				t.Logf("%d members, %s: %.2f%% of a core, %.1f MB resident; %v of processor time until then", size, name,
					100*float64(after.CPU-before[name].CPU)/float64(window), float64(after.ResidentBytes)/1e6, before[name].CPU)
			}
		})
	}
}

func addMembers(h *harness.Harness, s *harness.Site, seed string, n int) {
	authority := pkitest.Open(h.T, pki.Dir(s.DataDir), s.Name)
	for i := range n {
		name := fmt.Sprintf("vm-%05d", i)
		h.Must(os.Mkdir(h.Path(name), 0o700))
		a := site.NewAgent(config.Agent{
			Name: name, DataDir: h.Path(name), Controller: s.Agents, Overlay: config.Overlay{Seeds: []string{seed}},
		}, slog.New(slog.DiscardHandler))
		identity := authority.Agent(name)
		h.T.Cleanup(a.Start(func(context.Context) (*pki.Identity, error) { return identity, nil }))
		time.Sleep(50 * time.Millisecond) // limits the CPU load, as all members share this machine
		a.PublishReport(wire.Report{Instances: []wire.Instance{{
			Name: "web", Pool: "web", Address: "10.0.0.1:9000", Phase: wire.Running,
			Run: fleet.RunID{PID: 1000, Started: time.Now().UnixMilli()},
		}}})
	}
}
