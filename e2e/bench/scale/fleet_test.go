//go:build bench

package scale

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/agentclient"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/wire"
)

// hostFeatures are as many, and as long, as a real agent's.
var hostFeatures = []string{
	fleet.GenerationTime, "host_cpu_user_percent", "host_cpu_nice_percent", "host_cpu_system_percent", "host_cpu_idle_percent",
	"host_cpu_iowait_percent", "host_cpu_steal_percent", "host_cpu_pressure_percent", "host_memory_pressure_percent",
	"host_io_pressure_percent", "host_memory_available_bytes", "host_memory_cached_bytes", "host_swap_used_bytes", "host_threads",
}

// A mockAgent speaks the real protocol, with its own certificate, about one made-up instance that leaks.
type mockAgent struct {
	name string
	link *agentclient.Link

	mu        sync.Mutex
	report    wire.Report
	startedAt time.Time
}

// startFleet has n agents join, and report until the test ends.
func startFleet(h *harness.Harness, site *harness.Site, n int) []*mockAgent {
	authority, err := pki.CreateOrOpen(pki.Dir(site.DataDir), site.Name)
	h.Must(err)
	port := startSharedBackend(h)
	agents := make([]*mockAgent, n)
	for i := range agents {
		a := &mockAgent{name: fmt.Sprintf("vm-%05d", i), startedAt: time.Now()}
		a.report = wire.Report{Session: a.name, Instances: []wire.Instance{{
			Name: "web", Pool: "web", Address: fmt.Sprintf("127.1.%d.%d:%d", i/250, 1+i%250, port), Phase: wire.Running,
			Run: fleet.RunID{PID: 1000, Started: a.startedAt.UnixMilli()},
		}}}
		token, err := authority.IssueToken(pki.Invitation{Name: a.name})
		h.Must(err)
		a.link, err = agentclient.Open(agentclient.Options{
			Config: config.Link{Controller: site.Agents, Token: token}, Name: a.name, Dir: h.Path(a.name), OnCommand: a.handleCommand,
		})
		h.Must(err)
		h.T.Cleanup(func() { _ = a.link.Close() })
		go a.sampleEachSecond(h.T.Context())
		agents[i] = a
	}
	return agents
}

// startSharedBackend stands in for every instance, each at a loopback address of its own.
func startSharedBackend(h *harness.Harness) (port int) {
	loopbackOnly := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) (err error) {
		closed := raw.Control(func(fd uintptr) { err = syscall.BindToDevice(int(fd), "lo") })
		return cmp.Or(closed, err)
	}}
	listener, err := loopbackOnly.Listen(h.T.Context(), "tcp4", ":0")
	h.Must(err)
	h.T.Cleanup(func() { _ = listener.Close() })
	go func() { _ = http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) }()
	return listener.Addr().(*net.TCPAddr).Port
}

func (a *mockAgent) sampleEachSecond(ctx context.Context) {
	time.Sleep(rand.N(wire.ReportInterval))
	for tick := time.Tick(wire.ReportInterval); ctx.Err() == nil; <-tick {
		a.publish(func(inst *wire.Instance) {
			sample := &fleet.Sample{
				Time: time.Now(), CPUPercent: fleet.Known(float64(rand.IntN(1000)) / 10), Features: map[string]float64{},
			}
			leaked := float64(int(time.Since(a.startedAt).Seconds()*10) + rand.IntN(100))
			sample.Use[fleet.Memory] = fleet.Use{
				Used: fleet.Known(300<<20 + leaked*4096), Limit: fleet.Known(2 << 30), Source: "cgroup v2",
			}
			sample.Use[fleet.Threads] = fleet.Use{
				Used: fleet.Known(float64(40 + rand.IntN(4))), Limit: fleet.Known(4096), Source: "cgroup v2",
			}
			sample.Use[fleet.FDs] = fleet.Use{
				Used: fleet.Known(float64(100 + rand.IntN(20))), Limit: fleet.Known(65536), Source: "rlimit",
			}
			for _, name := range hostFeatures {
				sample.Features[name] = float64(rand.IntN(1e6)) / 100
			}
			inst.Sample = sample
		})
	}
}

func (a *mockAgent) publish(change func(*wire.Instance)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.report.Seq++
	a.report.Instances[0].Sample = nil
	change(&a.report.Instances[0])
	a.link.Publish(a.report)
}

func (a *mockAgent) handleCommand(command wire.Command) {
	a.publish(func(inst *wire.Instance) {
		if command.Run == inst.Run {
			a.startedAt = time.Now()
			inst.LastEnd, inst.Run = &wire.End{Run: inst.Run, Ordered: true},
				fleet.RunID{PID: inst.Run.PID + 1, Started: a.startedAt.UnixMilli()}
		}
	})
}

func (a *mockAgent) reportCrash() {
	a.publish(func(inst *wire.Instance) { inst.Phase, inst.LastEnd = wire.Exited, &wire.End{Run: inst.Run} })
}
