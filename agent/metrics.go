package agent

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"panacea/internal/config"
	"panacea/internal/daemon"
	"panacea/internal/fleet"
	"panacea/internal/version"
	"panacea/internal/wire"
)

const (
	// stallTimeout is the age of the last sample at which the agent is unhealthy.
	stallTimeout = 30 * time.Second
	maxScrapers  = 64
)

var resourceMetrics = [...]struct {
	resource   fleet.Resource
	name, unit string
	help       string
}{
	{fleet.Memory, "memory", "_bytes", "Memory that the kernel would kill the service for"},
	{fleet.Heap, "heap", "_bytes",
		"The heap of the process nearest its limit: retained data, or with garbage if read from heap_metrics"},
	{fleet.Metaspace, "metaspace", "_bytes", "The JVM's class metadata"},
	{fleet.DirectBuffers, "direct_buffers", "_bytes", "The JVM's direct buffers, while they grow"},
	{fleet.DeletedFiles, "deleted_files", "_bytes", "Disk space held by files that are deleted but still open"},
	{fleet.Threads, "threads", "", "Threads of the service's process tree"},
	{fleet.FDs, "fds", "", "Open descriptors of the service's process tree"},
}

// Healthy reports whether the last sample is more recent than stallTimeout.
func (a *Agent) Healthy() bool { return time.Since(a.lastBatch.Load().time) < stallTimeout }

func (a *Agent) serveMetrics(cfg config.Agent, connected func() bool) (*http.Server, error) {
	if _, err := cfg.MetricsTokenFile.Read(); err != nil {
		return nil, fmt.Errorf("metrics_token_file: %w", err)
	}
	listener, err := net.Listen("tcp", cfg.MetricsListen)
	if err != nil {
		return nil, fmt.Errorf("metrics_listen: %w", err)
	}
	server := &http.Server{
		Handler: a.newHandler(cfg.MetricsTokenFile, connected), MaxHeaderBytes: 16 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
	}
	// maxScrapers keeps unauthenticated clients from exhausting the file descriptors that supervision
	// needs.
	go server.Serve(netutil.LimitListener(listener, maxScrapers)) //nolint:errcheck // returns only once closed
	return server, nil
}

// newHandler serves /metrics, /healthz and /readyz. The agent is ready while connected returns true.
func (a *Agent) newHandler(token config.TokenFile, connected func() bool) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", daemon.Probe(a.Healthy, "sampling has stalled"))
	mux.Handle("GET /readyz", daemon.Probe(connected, "not connected to the controller"))
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		scheme, bearerToken, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") || !token.Authorizes(bearerToken) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "send the content of the agent's metrics_token_file as a bearer token", http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = w.Write(a.renderMetrics(connected()))
	})
	return mux
}

// A metricsWriter writes the Prometheus text format directly, because client_golang would take a fifth
// of the agent's memory budget. Label values are validated names and constants.
type metricsWriter struct {
	bytes.Buffer
	name string
}

func (p *metricsWriter) writeHeader(name, kind, help string) {
	p.name = "panacea_agent_" + name
	fmt.Fprintf(p, "# HELP %s %s.\n# TYPE %[1]s %[3]s\n", p.name, help, kind)
}

func (p *metricsWriter) writeSample(labels string, value fleet.Reading) {
	if labels != "" {
		labels = "{" + labels + "}"
	}
	if value.Known {
		fmt.Fprintf(p, "%s%s %g\n", p.name, labels, value.Value)
	}
}

func boolToReading(set bool) fleet.Reading {
	if set {
		return fleet.Known(1)
	}
	return fleet.Known(0)
}

func (a *Agent) renderMetrics(connected bool) []byte {
	var p metricsWriter
	sampled := a.lastBatch.Load()
	p.writeHeader("build_info", "gauge", "The agent's version")
	p.writeSample(fmt.Sprintf("version=%q", version.Version), boolToReading(true))
	p.writeHeader("connected", "gauge", "Whether the agent is connected to its controller")
	p.writeSample("", boolToReading(connected))
	p.writeHeader("state_saved", "gauge", "Whether the last write of the state file succeeded")
	p.writeSample("", boolToReading(a.store.lastWriteError() == nil))
	p.writeHeader("sample_age_seconds", "gauge", "Time since the last round of samples")
	p.writeSample("", fleet.Known(time.Since(sampled.time).Seconds()))

	// go_goroutines has no prefix, to match the standard Go collector.
	fmt.Fprintf(&p, "# HELP go_goroutines Number of goroutines.\n# TYPE go_goroutines gauge\ngo_goroutines %d\n",
		runtime.NumGoroutine())

	writeFamily := func(name, kind, help string, write func(labels string, state instanceState, sample fleet.Sample)) {
		p.writeHeader("instance_"+name, kind, help)
		for _, in := range *a.instances.Load() {
			state, sample := in.snapshot(), fleet.Sample{}
			if taken := sampled.samples[state.probe]; taken != nil {
				sample = *taken
			}
			// The label "instance" is reserved by Prometheus.
			write(fmt.Sprintf("pool=%q,name=%q", state.config.Pool, in.name), state, sample)
		}
	}
	writeFamily("up", "gauge", "Whether the service is running", func(labels string, state instanceState, _ fleet.Sample) {
		p.writeSample(labels, boolToReading(state.phase == wire.Running))
	})
	writeFamily("crashes_total", "counter", "Runs that exited unexpectedly",
		func(labels string, state instanceState, _ fleet.Sample) {
			p.writeSample(labels, fleet.Known(float64(state.crashCount)))
		})
	writeFamily("restarts_total", "counter", "Restarts that the controller requested",
		func(labels string, state instanceState, _ fleet.Sample) {
			p.writeSample(labels, fleet.Known(float64(state.restartCount)))
		})
	writeFamily("cpu_ratio", "gauge", "Cores that the service's process tree used",
		func(labels string, _ instanceState, s fleet.Sample) {
			p.writeSample(labels, fleet.Reading{Value: s.CPUPercent.Value / 100, Known: s.CPUPercent.Known})
		})
	for _, m := range resourceMetrics {
		writeFamily(m.name+m.unit, "gauge", m.help, func(labels string, _ instanceState, s fleet.Sample) {
			p.writeSample(labels, s.Use[m.resource].Used)
		})
		limitHelp := "The tightest limit on " + m.name + ", and its source"
		writeFamily(m.name+"_limit"+m.unit, "gauge", limitHelp, func(labels string, _ instanceState, s fleet.Sample) {
			p.writeSample(fmt.Sprintf("%s,source=%q", labels, s.Use[m.resource].Source), s.Use[m.resource].Limit)
		})
	}
	return p.Bytes()
}
