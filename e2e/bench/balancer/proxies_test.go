//go:build bench

package balancer

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"panacea/e2e/harness"
	"panacea/internal/certtest"
	"panacea/internal/config"
	"panacea/internal/lab/testenv"
)

// setup is the configuration that is applied to every proxy.
type setup struct {
	protocol config.Protocol
	// secure terminates TLS, and clientsHTTP2 expects clients to speak HTTP/2.
	secure, clientsHTTP2 bool
	// cores is how many the proxy gets. With one, the load and the instances have the other.
	cores, instances int
	// sink has the instances be a Go server, as nginx neither waits for an upload nor speaks gRPC.
	sink bool
}

// fixture is a setup with its instances running.
type fixture struct {
	*harness.Harness
	setup
	firstPort int
	cert, key string
}

func newFixture(h *harness.Harness, s setup) *fixture {
	h.RequirePrograms("taskset", "haproxy", "nginx", "caddy", "wrk", "h2load")
	s.cores, s.instances = max(s.cores, 1), max(s.instances, 2)
	if s.protocol == "" {
		s.protocol = config.HTTP
	}
	st := &fixture{Harness: h, setup: s, firstPort: h.AllocatePorts(s.instances)}
	st.cert, st.key = h.Path("cert.pem"), h.Path("cert.pem.key") // where HAProxy looks for it
	h.Must(certtest.Write(st.cert, st.key, "localhost"))
	h.Exec("taskset", "-apc", st.loadCores(), strconv.Itoa(os.Getpid())) // children inherit it
	if s.sink {
		st.startSink()
	} else {
		st.startFileServer()
	}
	return st
}

func (s *fixture) loadCores() string  { return selectString(s.cores == 1, "1", "0,1") }
func (s *fixture) proxyCores() string { return selectString(s.cores == 1, "0", "0,1") }

func selectString(condition bool, then, otherwise string) string {
	if condition {
		return then
	}
	return otherwise
}

// formatPerInstance joins a format, which is given the instance's address, for all instances.
func (s *fixture) formatPerInstance(format string) string {
	var text strings.Builder
	for i := range s.instances {
		text.WriteString(strings.ReplaceAll(format, "ADDRESS", testenv.Loopback(s.firstPort+i)))
	}
	return text.String()
}

type proxy struct {
	name, address, url string
	pid                int
}

var starters = map[string]func(s *fixture, listen string) *testenv.Process{
	"panacea": (*fixture).startPanacea, "haproxy": (*fixture).startHAProxy, "nginx": (*fixture).startNginxProxy,
	"caddy":    (*fixture).startCaddy,
	"fasthttp": (*fixture).startFasthttp,
}

func (s *fixture) startProxy(name string) proxy {
	listen := s.AllocateAddress()
	// Set the CPU affinity before the proxy starts, because Go derives GOMAXPROCS from it.
	s.Exec("taskset", "-apc", s.proxyCores(), strconv.Itoa(os.Getpid()))
	process := starters[name](s, listen)
	s.Exec("taskset", "-apc", s.loadCores(), strconv.Itoa(os.Getpid()))
	s.WaitForListener(listen)
	return proxy{name, listen, selectString(s.secure, "https://", "http://") + listen, process.PID()}
}

// startPanacea starts a site whose agent runs placeholder processes, so that all proxies share the same
// instances.
func (s *fixture) startPanacea(listen string) *testenv.Process {
	site := s.StartController("bench", fmt.Sprintf(`pools:
  - {name: web, listen: %q, protocol: %s, standby: 0, slow_start: 0s, mode: observe, health: {path: /small}%s}
`, listen, s.protocol, selectString(s.secure, fmt.Sprintf(", tls: {cert: %q, key: %q}", s.cert, s.key), "")))
	agent := site.AddAgent("vm", fmt.Sprintf(`instances:
  - {pool: web, host: 127.0.0.1, port: %d, count: %d, process: {command: [sleep, "3600"]}}
`, s.firstPort, s.instances))
	s.Exec("taskset", "-apc", s.loadCores(), strconv.Itoa(agent.PID()))
	s.WaitUntil(harness.DefaultTimeout, "every instance to serve", func() bool { return site.Pool("web").Serving == s.instances })
	return site.Controller
}

func (s *fixture) startHAProxy(listen string) *testenv.Process {
	bind := selectString(s.secure, " ssl crt "+s.cert+" alpn h2,http/1.1", selectString(s.clientsHTTP2, " proto h2", ""))
	return s.Start("haproxy", "haproxy", "-db", "-f", s.WriteFile("haproxy.cfg", fmt.Sprintf(`
global
  nbthread %d
  no strict-limits
  maxconn %d
defaults
  mode %s
  option splice-auto
  timeout connect 5s
  timeout client 2m
  timeout server 2m
listen web
  bind %s%s
  %s
  option httpchk GET /small
%s`, s.cores, idleConnections+100, selectString(s.protocol == config.TCP, "tcp", "http"), listen, bind,
		selectString(s.protocol == config.TCP, "", "option forwardfor\n  http-reuse always"),
		s.formatPerInstance("  server sADDRESS ADDRESS check"+selectString(s.protocol == config.HTTP2, " proto h2", "")+"\n"))))
}

func (s *fixture) startNginx(name string, workers int, server string) *testenv.Process {
	return s.Start(name, "nginx", "-e", "stderr", "-p", s.Dir, "-c", s.WriteFile(name+".conf", fmt.Sprintf(`
daemon off; user root; pid %[1]s.pid; worker_processes %d; worker_rlimit_nofile 16000;
events { worker_connections 15000; }
http {
  access_log off; keepalive_requests 100000000; http2_max_concurrent_streams 250; client_max_body_size 0;
  client_body_temp_path %[1]s-body; proxy_temp_path %[1]s-proxy; fastcgi_temp_path %[1]s-proxy;
  uwsgi_temp_path %[1]s-proxy; scgi_temp_path %[1]s-proxy;
  %[3]s
}`, name, workers, server)))
}

func (s *fixture) startNginxProxy(listen string) *testenv.Process {
	return s.startNginx("nginx", s.cores, fmt.Sprintf(`
upstream web { %s keepalive 2048; keepalive_requests 100000000; }
server {
  listen %s backlog=4096 %s %s; ssl_certificate %s; ssl_certificate_key %s; ssl_protocols TLSv1.3;
  proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header X-Forwarded-For $remote_addr;
  proxy_request_buffering off; proxy_max_temp_file_size 0; proxy_buffers 8 64k;
  location / { %s; }
}`, s.formatPerInstance("server ADDRESS;"), listen, selectString(s.secure, "ssl", ""), selectString(s.clientsHTTP2, "http2", ""), s.cert, s.key,
		selectString(s.protocol == config.HTTP2, "grpc_pass grpc://web", "proxy_pass http://web")))
}

func (s *fixture) startCaddy(listen string) *testenv.Process {
	_, port, _ := strings.Cut(listen, ":")
	return s.Start("caddy", "env", "HOME="+s.Dir, "caddy", "run", "--adapter", "caddyfile", "--config", s.WriteFile("Caddyfile", fmt.Sprintf(`{
  admin off
  auto_https off
  servers {
    protocols h1 h2 h2c
  }
}
:%s {
  bind 127.0.0.1
  %s
  reverse_proxy %s {
    lb_policy round_robin
    health_uri /small
    health_interval 2s
    transport http {
      versions %s
      keepalive_idle_conns_per_host 2048
    }
  }
}`, port, selectString(s.secure, "tls "+s.cert+" "+s.key, ""), s.formatPerInstance("ADDRESS "), selectString(s.protocol == config.HTTP2, "h2c 2", "1.1"))))
}

// listProcessTree returns the PIDs of the proxy and its workers.
func (s *fixture) listProcessTree(p proxy) []int {
	pids := []int{p.pid}
	all, err := procfs.AllProcs()
	s.Must(err)
	for _, process := range all {
		if stat, err := process.Stat(); err == nil && stat.PPID == p.pid {
			pids = append(pids, process.PID)
		}
	}
	return pids
}

// readCPUTime returns the total user and system CPU time of pids.
func (s *fixture) readCPUTime(pids []int) (total time.Duration) {
	for _, pid := range pids {
		var used unix.Timespec
		s.Must(unix.ClockGettime(int32(^pid<<3|2), &used)) // as clock_getcpuclockid(3) forms it
		total += time.Duration(used.Nano())
	}
	return total
}

// readMemory returns the current and peak resident size, in MB.
func (s *fixture) readMemory(p proxy) (now, peak float64) {
	for _, pid := range s.listProcessTree(p) {
		process, err := procfs.NewProc(pid)
		s.Must(err)
		status, err := process.NewStatus()
		s.Must(err)
		now, peak = now+float64(status.VmRSS)/1e6, peak+float64(status.VmHWM)/1e6
	}
	return now, peak
}
