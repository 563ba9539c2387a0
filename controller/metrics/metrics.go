// Package metrics exports a site's state as Prometheus metrics.
package metrics

import (
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"panacea/controller/api"
	"panacea/internal/fleet"
	"panacea/lb"
	"panacea/predictor/online"
)

// Site is the state of a site for one scrape.
type Site struct {
	Name, Version                 string
	ReportingAgents, SilentAgents int
	Events                        map[Topic]uint64
	// WebhookFailures is in the config's order.
	WebhookFailures []uint64
	Pools           []Pool
	Federation      api.Sites
}

// Topic is the key of an event counter.
type Topic struct {
	Pool string
	Kind fleet.EventKind
}

// Pool is one pool in a scrape.
type Pool struct {
	api.PoolStatus
	Traffic lb.Observation
	Leaks   []online.Leak
}

// Handler serves the site's metrics, and those of the Go runtime and the process.
func Handler(readSite func() Site) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		registry := prometheus.NewRegistry()
		registry.MustRegister(
			collectors.NewGoCollector(),
			collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
			collector(readSite()),
		)
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
}

// A Family is one metric's description.
type Family struct {
	Name, Type, Help string
	Labels           []string
}

// A metric reads the values of a Family from a T.
type metric[T Site | Pool | api.InstanceStatus] struct {
	name, help string
	labels     []string
	read       func(T, emitFunc)
}

type emitFunc func(value float64, labels ...string)

// Prometheus reserves the label "instance", so instances are labeled "id".
var (
	poolLabels     = []string{"pool"}
	instanceLabels = []string{"pool", "id"}
)

var latencyFamily = Family{
	"panacea_pool_latency_seconds", "histogram", "Time until the pool's instances began their responses", poolLabels,
}

// Families lists every metric of the controller's own.
func Families() []Family {
	all := append(describeFamilies(siteMetrics, nil), describeFamilies(poolMetrics, poolLabels)...)
	return append(append(all, latencyFamily), describeFamilies(instanceMetrics, instanceLabels)...)
}

func describeFamilies[T Site | Pool | api.InstanceStatus](metrics []metric[T], labels []string) []Family {
	families := make([]Family, len(metrics))
	for i, m := range metrics {
		families[i] = Family{"panacea_" + m.name, "gauge", m.help, slices.Concat(labels, m.labels)}
		if strings.HasSuffix(m.name, "_total") {
			families[i].Type = "counter"
		}
	}
	return families
}

func (f Family) desc() *prometheus.Desc { return prometheus.NewDesc(f.Name, f.Help+".", f.Labels, nil) }

type collector Site

// Describe leaves the collector unchecked, as it lives for one scrape.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	newCollectFunc(out, siteMetrics, nil)(Site(c))
	readPool, readInstance := newCollectFunc(out, poolMetrics, poolLabels), newCollectFunc(out, instanceMetrics, instanceLabels)
	for _, p := range c.Pools {
		readPool(p, p.Name)
		for _, inst := range p.Instances {
			readInstance(inst, p.Name, inst.ID)
		}
		times, within := p.Traffic.Latencies, map[float64]uint64{}
		for i, bound := range lb.LatencyBounds {
			within[bound.Seconds()] = times.Within[i]
		}
		out <- prometheus.MustNewConstHistogram(latencyFamily.desc(), times.Count, times.Seconds, within, p.Name)
	}
}

func newCollectFunc[T Site | Pool | api.InstanceStatus](
	out chan<- prometheus.Metric, metrics []metric[T], labels []string,
) func(T, ...string) {
	families := describeFamilies(metrics, labels)
	descs := make([]*prometheus.Desc, len(families))
	for i, f := range families {
		descs[i] = f.desc()
	}
	return func(subject T, subjectLabels ...string) {
		for i, m := range metrics {
			kind := prometheus.GaugeValue
			if families[i].Type == "counter" {
				kind = prometheus.CounterValue
			}
			m.read(subject, func(value float64, metricLabels ...string) {
				out <- prometheus.MustNewConstMetric(descs[i], kind, value, slices.Concat(subjectLabels, metricLabels)...)
			})
		}
	}
}
