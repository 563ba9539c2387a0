package pool

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"panacea/internal/config"
	"panacea/lb/health"
	"panacea/lb/proxy"
	"panacea/rejuvenation"
)

const (
	livenessTimeout = 30 * time.Second
	// livenessRetryDelay is the least time between the starts of two probes of one run.
	livenessRetryDelay = time.Second
)

// NewLivenessProbe returns nil for a pool that does not speak HTTP, or whose health check already does.
func NewLivenessProbe(c config.Pool, log *slog.Logger) (probe health.LivenessProbe, err error) {
	if c.Worker || c.Protocol == config.TCP || c.Health.Path != "" {
		return nil, nil
	}
	var secure *tls.Config
	if c.InstanceTLS != nil {
		if secure, err = proxy.ClientTLS(*c.InstanceTLS, c.Protocol, log); err != nil {
			return nil, fmt.Errorf("instance_tls: %w", err)
		}
	}
	return health.NewLivenessProbe(c.Forwarding, secure), nil
}

// A prober runs the liveness probes of one run, one at a time, outside the pool's loop.
type prober struct {
	mu                      sync.Mutex
	outstanding             bool
	sentAt, unansweredSince time.Time
	result                  rejuvenation.Probe
}

// start sends a probe unless one is outstanding.
func (r *prober) start(ctx context.Context, probe health.LivenessProbe, address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if r.outstanding || now.Sub(r.sentAt) < livenessRetryDelay {
		return
	}
	r.outstanding, r.sentAt, r.unansweredSince = true, now, cmp.Or(r.unansweredSince, now)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, livenessTimeout)
		defer cancel()
		status, err := probe(ctx, address)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.outstanding = false
		if err == nil {
			r.result, r.unansweredSince = rejuvenation.Probe{AnsweredAt: time.Now(), Latency: time.Since(now), Status: status}, time.Time{}
		}
	}()
}

// readResult returns the result as of now. A nil prober has sent no probe.
func (r *prober) readResult(now time.Time) rejuvenation.Probe {
	if r == nil {
		return rejuvenation.Probe{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.outstanding && now.Sub(r.sentAt) > rejuvenation.StaleAfter+livenessTimeout {
		r.unansweredSince = time.Time{} // probing was interrupted, so the failure is not current
	}
	result := r.result
	if !r.unansweredSince.IsZero() {
		result.UnansweredFor = max(0, now.Sub(r.unansweredSince))
	}
	return result
}

// sendProbes starts the probes that the arbiter asks for.
func (p *Pool) sendProbes(ctx context.Context) {
	for _, inst := range p.arbiter.ProbeTargets() {
		w := p.instances[inst.ID]
		if w.prober == nil {
			w.prober = new(prober)
		}
		w.prober.start(ctx, p.livenessProbe, inst.Address)
	}
}
