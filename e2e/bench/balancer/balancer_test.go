//go:build bench

// Package balancer benchmarks the controller's proxy against HAProxy, nginx and Caddy. Each case alternates
// between the proxies for several short rounds, and prints the medians.
package balancer

import (
	"cmp"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/config"
)

var (
	rounds     = flag.Int("rounds", 5, "rounds of each case")
	seconds    = flag.String("seconds", "1", "length of a round")
	proxyNames = flag.String("proxies", "panacea,haproxy,nginx,caddy", "which to time; fasthttp serves the plain cases too")
)

// A load runs for one round, and returns how many requests were answered.
type load func(s *fixture, url string) (requests float64)

func newWrkLoad(path, script string, options ...string) load {
	return func(s *fixture, url string) float64 {
		report := s.Exec(slices.Concat([]string{"wrk", "-t1", "--timeout", "10s", "-d" + *seconds, "-s",
			s.WriteFile("wrk.lua", script)}, options, []string{url + path})...)
		if strings.Contains(report, "Non-2xx") || strings.Contains(report, "Socket errors") {
			s.T.Errorf("requests failed:\n%s", report)
		}
		return s.parseNumber(report, `(\d+) requests in`)
	}
}

func newH2Load(path string, options ...string) load {
	return func(s *fixture, url string) float64 {
		s.WriteFile("message", "\x00\x00\x00\x04\x00"+strings.Repeat("x", 1<<10))
		report := s.Exec(slices.Concat([]string{"h2load", "-D" + *seconds}, options, []string{url + path})...)
		if s.parseNumber(report, `(\d+) failed`) > 0 {
			s.T.Errorf("requests failed:\n%s", report)
		}
		return s.parseNumber(report, `(\d+) succeeded`)
	}
}

func (s *fixture) parseNumber(report, pattern string) float64 {
	match := regexp.MustCompile(pattern).FindStringSubmatch(report)
	if match == nil {
		s.T.Fatalf("no %s in:\n%s", pattern, report)
	}
	n, err := strconv.ParseFloat(match[1], 64)
	s.Must(err)
	return n
}

func (s *fixture) startProxies() (proxies []proxy) {
	for name := range strings.SplitSeq(*proxyNames, ",") {
		// Neither package as Debian ships it relays plain TCP.
		if s.protocol != config.TCP || name != "caddy" && name != "nginx" {
			proxies = append(proxies, s.startProxy(name))
		}
	}
	return proxies
}

// compareProxies prints each figure's median for each proxy, after a round that only warms up.
func (s *fixture) compareProxies(proxies []proxy, measure func(proxy) []float64, units ...string) {
	results := map[proxy][][]float64{}
	for range 1 + *rounds {
		for _, p := range proxies {
			results[p] = append(results[p], measure(p))
		}
	}
	for i, unit := range units {
		line := fmt.Sprintf("%-28s %-16s", s.T.Name(), unit)
		for _, p := range proxies {
			timed := results[p][1:]
			slices.SortFunc(timed, func(a, b []float64) int { return cmp.Compare(a[i], b[i]) })
			line += fmt.Sprintf(" %s %-9.1f", p.name, timed[len(timed)/2][i])
		}
		fmt.Println(line)
	}
}

var smallResponseLoad = newWrkLoad("/small", "", "-c64")

func TestCost(t *testing.T) {
	const upload = `wrk.method = "POST"; wrk.body = string.rep("x", 1048576)`
	for _, c := range []struct {
		name string
		setup
		load
	}{
		{"keep-alive", setup{}, smallResponseLoad},
		{"post", setup{}, newWrkLoad("/small", `wrk.method = "POST"; wrk.body = string.rep("x", 512)`, "-c64")},
		{"download", setup{}, newWrkLoad("/large", "", "-c16")},
		{"upload", setup{sink: true}, newWrkLoad("/", upload, "-c16")},
		{"new-connections", setup{}, newWrkLoad("/small", "", "-c64", "-HConnection: close")},
		{"tls", setup{secure: true}, smallResponseLoad},
		{"handshakes", setup{secure: true}, newWrkLoad("/small", "", "-c16", "-HConnection: close")},
		{"2000-connections", setup{}, newWrkLoad("/small", "", "-c2000")},
		{"two-cores", setup{cores: 2}, smallResponseLoad},
		{"200-instances", setup{instances: 200}, smallResponseLoad},
		{"tcp", setup{protocol: config.TCP}, smallResponseLoad},
		{"http2", setup{secure: true, clientsHTTP2: true}, newH2Load("/small", "-c8", "-m8")},
		{"grpc", setup{protocol: config.HTTP2, secure: true, clientsHTTP2: true, sink: true},
			newH2Load("/bench.Echo/Say", "-c8", "-m8", "-dmessage", "-Hcontent-type: application/grpc", "-Hte: trailers")},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newFixture(harness.New(t), c.setup)
			s.compareProxies(s.startProxies(), func(p proxy) []float64 {
				pids := s.listProcessTree(p)
				before, began := s.readCPUTime(pids), time.Now()
				requests := c.load(s, p.url)
				return []float64{
					float64((s.readCPUTime(pids) - before).Microseconds()) / requests, requests / time.Since(began).Seconds(),
				}
			}, "CPU µs/request", "requests/s")
		})
	}
}

// Half load is half of what HAProxy can take, and is the same rate for every proxy that can keep up.
func TestLatency(t *testing.T) {
	const connections = 64
	s := newFixture(harness.New(t), setup{})
	began := time.Now()
	rate := smallResponseLoad(s, s.startProxy("haproxy").url) / time.Since(began).Seconds() / 2
	paced := newH2Load("/small", "--h1", fmt.Sprint("-c", connections), fmt.Sprint("--rps=", rate/connections),
		"--log-file=times")
	s.compareProxies(s.startProxies(), func(p proxy) []float64 {
		s.WriteFile("times", "")
		requests := paced(s, p.url)
		log, err := os.ReadFile(s.Path("times"))
		s.Must(err)
		var times []float64
		for line := range strings.Lines(string(log)) {
			micros, err := strconv.ParseFloat(strings.Fields(line)[2], 64)
			s.Must(err)
			times = append(times, micros)
		}
		slices.Sort(times)
		return []float64{times[len(times)/2], times[len(times)*99/100], requests}
	}, "p50 µs", "p99 µs", "requests/round")
}

const idleConnections = 10_000

// Each connection makes one request and then stays open.
func TestIdleConnections(t *testing.T) {
	for name, c := range map[string]setup{
		"http": {}, "tls": {secure: true}, "http2": {clientsHTTP2: true}, "tcp": {protocol: config.TCP},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(harness.New(t), c)
			transport := &http.Transport{Protocols: new(http.Protocols), TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
			transport.Protocols.SetHTTP1(!c.clientsHTTP2)
			transport.Protocols.SetUnencryptedHTTP2(c.clientsHTTP2)
			count := idleConnections
			if c.protocol == config.TCP { // each takes two descriptors
				count /= 2
			}
			for _, p := range s.startProxies() {
				s.measureIdleMemory(p, transport, count)
			}
		})
	}
}

func (s *fixture) measureIdleMemory(p proxy, transport *http.Transport, count int) {
	request, err := http.NewRequest(http.MethodGet, p.url+"/small", nil)
	s.Must(err)
	before, _ := s.readMemory(p)
	for range count {
		conn, err := transport.NewClientConn(s.T.Context(), request.URL.Scheme, p.address)
		s.Must(err)
		defer conn.Close()
		response, err := conn.RoundTrip(request)
		s.Must(err)
		discardBody(response.Body)
		s.Must(response.Body.Close())
	}
	after, _ := s.readMemory(p)
	fmt.Printf("%s: %d connections took %s from %.0f to %.0f MB\n", s.T.Name(), count, p.name, before, after)
}

func TestHugeBodies(t *testing.T) {
	s := newFixture(harness.New(t), setup{sink: true})
	p := s.startProxy("panacea")
	before, _ := s.readMemory(p)
	down, err := http.Get(p.url + "/huge")
	s.Must(err)
	defer down.Body.Close()
	received := discardBody(down.Body)
	up, err := http.Post(p.url, "", io.LimitReader(infiniteReader{}, hugeBody)) // in chunks, which cannot be spliced
	s.Must(err)
	defer up.Body.Close()
	sent, err := io.ReadAll(up.Body)
	s.Must(err)
	if received != hugeBody || string(sent) != strconv.Itoa(hugeBody) {
		t.Errorf("%d bytes came down and %s went up", received, sent)
	}
	_, peak := s.readMemory(p)
	fmt.Printf("%s: 5 GiB each way took panacea from %.0f MB to a peak of %.0f MB\n", t.Name(), before, peak)
}

// The load fails the test on any error or refused connection.
func TestUpgradeAtFullLoad(t *testing.T) {
	for name, connection := range map[string]string{"keep-alive": "keep-alive", "new-connections": "close"} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(harness.New(t), setup{})
			p := s.startProxy("panacea")
			time.AfterFunc(time.Second, func() { _ = syscall.Kill(p.pid, syscall.SIGUSR2) })
			requests := newWrkLoad("/small", `wrk.method = "POST"; wrk.body = "x"`, "-c64", "-d5",
				"-HConnection: "+connection)(s, p.url)
			s.WaitUntil(harness.DefaultTimeout, "the old process to end", func() bool { return syscall.Kill(p.pid, 0) != nil })
			fmt.Printf("%s: %.0f requests across an upgrade\n", t.Name(), requests)
		})
	}
}
