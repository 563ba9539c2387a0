package config

import (
	"cmp"
	"fmt"
	"time"

	"github.com/robfig/cron/v3"
)

// Pool is the instances of one service at a site.
type Pool struct {
	// Name identifies this pool in the agents' configs.
	Name       string `yaml:"name"`
	Forwarding `yaml:",inline"`
	// Worker marks a pool of services with no port, such as queue consumers. It has no listen, and
	// its standbys are stopped instances.
	Worker bool `yaml:"worker,omitempty"`
	// HAProxy routes the traffic through your own HAProxy, instead of listen. Default: none.
	HAProxy *HAProxy `yaml:"haproxy,omitempty"`
	// Mode is automatic, approve (an operator allows each rejuvenation), observe (events say what
	// would be done) or collect (runs are left to fail, to record them). Default: automatic.
	Mode string `yaml:"mode,omitempty"`
	// Active is how many instances serve. Default: all but the standbys, and at least one.
	Active int `yaml:"active,omitempty"`
	// Standby is how many healthy instances wait to take over. Default: 1.
	Standby *int `yaml:"standby,omitempty"`
	// Budget is how many of the active instances may be out of service when no standby is ready.
	// With 0, nothing is restarted without a standby. Default: 1.
	Budget *int `yaml:"budget,omitempty"`
	// SLO is the service level objective for an instance's mean latency. Default: none.
	SLO Duration `yaml:"slo,omitempty"`
	// Lead is how long before the forecast's lower bound a switch begins. Default: measured.
	Lead Duration `yaml:"lead,omitempty"`
	// Model is a file from `panaceactl train`, read at startup and at each reload. Default: none.
	Model string `yaml:"model,omitempty"`
	// DrainTimeout is the longest that a drain waits for requests, streams and sessions. Default: 30s.
	DrainTimeout Duration `yaml:"drain_timeout,omitempty"`
	// HoldRequests is how long requests wait while the only instance restarts. Default: as long as it is
	// restarting, up to start_timeout plus 60s.
	HoldRequests Duration `yaml:"hold_requests,omitempty"`
	// HoldWhileStarting is set if hold_requests was omitted.
	HoldWhileStarting bool `yaml:"-"`
	// StartTimeout is how long an instance may take to become healthy before a warning. Default: 2m.
	StartTimeout Duration `yaml:"start_timeout,omitempty"`
	// Share lets requests be forwarded to and from other sites. Default: they never leave this site.
	Share *Sharing `yaml:"share,omitempty"`
	// Triggers are reasons to rejuvenate besides the forecast.
	Triggers Triggers `yaml:"triggers,omitempty"`
	// Scaling adjusts the number of active instances to the load. Default: none.
	Scaling *Scaling `yaml:"scaling,omitempty"`
	// Provider creates and destroys machines. Default: none, so only the agents' own instances are used.
	Provider *Provider `yaml:"provider,omitempty"`
}

// Triggers rejuvenate an instance regardless of its forecast, within the same budget.
type Triggers struct {
	// Memory is a threshold on an instance's memory. Default: none.
	Memory Size `yaml:"memory,omitempty"`
	// Heap is a threshold on its heap, garbage included. Default: none.
	Heap Size `yaml:"heap,omitempty"`
	// Threads is a threshold on its thread count. Default: none.
	Threads int `yaml:"threads,omitempty"`
	// FDs is a threshold on its open file descriptors. Default: none.
	FDs int `yaml:"fds,omitempty"`
	// Age is the maximum uptime of a run, at least 5s. Default: no limit.
	Age Duration `yaml:"age,omitempty"`
	// Requests is the maximum number of requests that a run may serve. Default: no limit.
	Requests int `yaml:"requests,omitempty"`
	// Schedule is a five-field cron expression in the controller's time zone, such as "0 4 * * *";
	// begin it with CRON_TZ=Europe/Paris for another zone. Default: none.
	Schedule string `yaml:"schedule,omitempty"`
	// Jitter delays each instance's scheduled restart by a per-instance fraction of this duration. Default: 0s.
	Jitter Duration `yaml:"jitter,omitempty"`
	// Unhealthy is how long a run that has been healthy may fail its checks or its requests; 0s disables
	// this trigger. Default: 30s.
	Unhealthy *Duration `yaml:"unhealthy,omitempty"`
}

// NextScheduled returns the function that finds the schedule's next time, or nil without one.
func (t Triggers) NextScheduled() func(time.Time) time.Time {
	schedule, err := cron.ParseStandard(t.Schedule)
	if err != nil {
		return nil
	}
	return schedule.Next
}

func (p *Pool) normalize(at sourcePosition) {
	at.key("name").checkName(p.Name)
	p.Forwarding.normalize(at)
	normalizeEnum(at.key("mode"), &p.Mode, "automatic", "approve", "observe", "collect")
	at.resolvePath(&p.Model)
	p.Standby, p.Budget = cmp.Or(p.Standby, new(1)), cmp.Or(p.Budget, new(1))
	at.key("active").checkCount(p.Active)
	at.key("standby").checkCount(*p.Standby)
	at.key("budget").checkCount(*p.Budget)
	p.DrainTimeout = cmp.Or(p.DrainTimeout, Duration(30*time.Second))
	p.HoldWhileStarting = p.HoldRequests == 0
	p.HoldRequests = cmp.Or(p.HoldRequests, Duration(time.Minute))
	p.StartTimeout = cmp.Or(p.StartTimeout, Duration(2*time.Minute))
	p.Triggers.normalize(at.key("triggers"))
	if p.Scaling != nil {
		p.Scaling.normalize(at, p)
	}
	if p.Provider != nil {
		p.Provider.normalize(at, p)
	}
	switch {
	case p.Worker:
		rejectTrafficKeys(at)
	case p.HAProxy != nil:
		p.HAProxy.normalize(at.key("haproxy"), p.Name)
		rejectListenerKeys(at)
	case p.Listen == "":
		at.key("listen").reject("write the address that clients connect to, such as `listen: :8080`")
	}
}

// rejectTrafficKeys rejects the keys that need a balancer, which a worker pool does not have.
func rejectTrafficKeys(at sourcePosition) {
	for _, key := range []string{
		"listen", "hosts", "protocol", "algorithm", "health", "sticky", "tls", "instance_tls", "trusted_proxies",
		"accept_proxy_protocol", "send_proxy_protocol", "limits", "access_log", "haproxy", "slo", "drain_timeout",
		"hold_requests", "share", "scaling",
	} {
		if at.key(key).present {
			at.key(key).reject("does not apply to a pool with `worker: true`, which has no requests: remove it")
		}
	}
}

func (t *Triggers) normalize(at sourcePosition) {
	t.Unhealthy = cmp.Or(t.Unhealthy, new(Duration(30*time.Second)))
	at.key("memory").checkMemory(t.Memory)
	at.key("heap").checkMemory(t.Heap)
	at.key("threads").checkCount(t.Threads)
	at.key("fds").checkCount(t.FDs)
	at.key("requests").checkCount(t.Requests)
	if t.Age > 0 && t.Age.Std() < 5*time.Second {
		at.key("age").reject("would restart instances continuously: write 5s or more")
	}
	if t.Schedule == "" {
		if t.Jitter > 0 {
			at.key("jitter").reject("applies to a schedule: add one, or remove this key")
		}
		return
	}
	if problem := checkSchedule(t.Schedule); problem != "" {
		at.key("schedule").reject(fmt.Sprintf(
			`%s: write minute, hour, day, month and weekday, such as "0 4 * * *"`, problem))
	}
}

func checkSchedule(text string) (problem string) {
	defer func() {
		// The library panics on a time zone with nothing after it.
		if recover() != nil {
			problem = "the expression is missing"
		}
	}()
	schedule, err := cron.ParseStandard(text)
	if err != nil {
		return err.Error()
	}
	if _, ok := schedule.(*cron.SpecSchedule); !ok {
		return "for an interval use the age trigger; otherwise"
	}
	if schedule.Next(time.Now()).IsZero() {
		return "the schedule matches no date"
	}
	return ""
}

func (p sourcePosition) checkCount(n int) {
	if n < 0 {
		p.reject(fmt.Sprintf("%d is negative: write 0 or more", n))
	}
}
