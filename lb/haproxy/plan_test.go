package haproxy

import (
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"panacea/internal/fleet"
	"panacea/lb"
)

const statsHeader = "# svname,type,scur,qcur,stot,status,addr,uweight,\nBACKEND,1,0,0,0,UP,,1,\n"

// newWorker lists the servers a and b, each as "IN_FLIGHT,QUEUED,TOTAL,STATUS".
func newWorker(t *testing.T, a, b string) *worker {
	t.Helper()
	s, err := parseStats(statsHeader + "a,2," + a + ",127.0.0.1:1,1,\nb,2," + b + ",127.0.0.1:2,1,\n")
	if err != nil {
		t.Fatal(err)
	}
	return &worker{stats: s}
}

func newDesiredServer(id string, mode lb.Mode, health fleet.Health) desiredServer {
	address := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(id[0]-'a'+1))
	return desiredServer{ID: id, Mode: mode, Address: address.String(), addresses: []netip.AddrPort{address}, health: health}
}

func TestPlan(t *testing.T) {
	const up, busy, out = "0,0,9,UP", "1,0,9,UP", "0,0,9,MAINT"
	handover := []desiredServer{newDesiredServer("a", lb.Drain, fleet.Healthy),
		newDesiredServer("b", lb.Serve, fleet.Healthy)}
	for _, c := range []struct {
		name              string
		desiredServers    []desiredServer
		workers           [][2]string
		commands, drained string
		problem           string
	}{
		{"enables the replacement first", handover, [][2]string{{busy, out}}, "b state ready", "", "no other server up"},
		{"drains once the replacement is up", handover, [][2]string{{busy, up}}, "a state drain", "", ""},
		{"does not drain while the replacement is down", handover, [][2]string{{up, "0,0,0,DOWN"}}, "", "",
			"no other server up"},
		{"a queued request is in flight", handover, [][2]string{{"0,1,9,DRAIN", up}}, "", "", ""},
		{"maint closes idle connections", handover, [][2]string{{"0,0,9,DRAIN", up}}, "a state maint", "", ""},
		{"maint completes the drain", handover, [][2]string{{out, up}}, "", "a", ""},
		{"a busy old worker blocks the drain", handover, [][2]string{{out, up}, {busy, up}}, "", "", ""},
		{"a restarted controller changes nothing it has not checked",
			[]desiredServer{newDesiredServer("a", lb.Serve, fleet.Unchecked),
				newDesiredServer("b", lb.Reserve, fleet.Healthy)}, [][2]string{{up, out}}, "", "", ""},
		{"failing checks never empty the pool",
			[]desiredServer{newDesiredServer("a", lb.Serve, fleet.Unhealthy),
				newDesiredServer("b", lb.Serve, fleet.Unhealthy)}, [][2]string{{up, up}}, "", "", ""},
		{"an instance with no server is never called drained",
			[]desiredServer{newDesiredServer("c", lb.Drain, fleet.Healthy)}, [][2]string{{up,
				up}}, "", "", "no server at 127.0.0.1:3"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var workers []*worker
			for _, servers := range c.workers {
				workers = append(workers, newWorker(t, servers[0], servers[1]))
			}
			desired := slices.Clone(c.desiredServers)
			assignStates(desired)
			p := plan{Backend: "web", now: time.Unix(1, 0)}
			p.build(desired, workers)
			commands := strings.ReplaceAll(strings.Join(append(p.enableCommands, p.disableCommands...), "; "),
				"set server web/", "")
			problem := strings.Join(p.problems, "; ")
			if commands != c.commands || strings.Join(p.drained, " ") != c.drained ||
				!strings.Contains(problem, c.problem) || (problem == "") != (c.problem == "") {
				t.Errorf("commands %q, drained %q, problem %q", commands, p.drained, problem)
			}
		})
	}
}

func TestPlan_KeepsDynamicServerWhileUnresolved(t *testing.T) {
	s, err := parseStats(statsHeader + "panacea.vm.a,2,0,0,9,UP,127.0.0.1:1,1,\npanacea.vm.gone,2,0,0,9,UP,127.0.0.1:2,1,\n")
	p := plan{Backend: "web", AddServers: true}
	p.build([]desiredServer{{ID: "vm/a", Address: "vm.test:1", Mode: lb.Serve}}, []*worker{{stats: s}})
	if err != nil || !slices.Equal(p.disableCommands, []string{"set server web/panacea.vm.gone state maint"}) {
		t.Errorf("commands %q, %v", p.disableCommands, err)
	}
}

func TestTrafficMeter_ExcludesPreviousRunLatency(t *testing.T) {
	var m trafficMeter
	var server statsRow
	var sum uint64
	// The arithmetic of HAProxy's swrate_add_dynamic and swrate_avg.
	serve := func(run, requests, millis uint64) float64 {
		for range requests {
			server.started++
			server.finished++
			n := min(server.finished, meanWindow)
			if n == meanWindow {
				sum -= (sum + n - 1) / n
			}
			sum += millis
			server.meanMillis = float64((sum + n - 1) / n)
		}
		_, traffic := m.read(server, run)
		return float64(traffic.Latency) / float64(traffic.Requests) / float64(time.Millisecond)
	}
	for range 30 {
		if mean := serve(1, 100, 500); math.Abs(mean-500) > 5 {
			t.Fatalf("a steady 500 ms was read as %.0f", mean)
		}
	}
	for range 30 {
		if mean := serve(2, 100, 20); math.Abs(mean-20) > 12 {
			t.Fatalf("a fresh run's 20 ms was read as %.0f; HAProxy says %.0f", mean, server.meanMillis)
		}
	}
}

func FuzzReplies(f *testing.F) {
	f.Add(statsHeader + "a,2,1,0,9,UP 1/3,[::1]:80,1,\n")
	f.Add("#<PID> <type>\n1 master\n# workers\n3 worker\n# old workers\n2 worker\n")
	f.Fuzz(func(t *testing.T, reply string) {
		parseProcesses(reply)
		s, _ := parseStats(reply)
		for _, server := range s.servers {
			if server.inFlight < 0 || server.finished > server.started {
				t.Errorf("read %+v", server)
			}
		}
	})
}
