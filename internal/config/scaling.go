package config

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"
)

// Limits on a pool that is scaled.
const (
	MaxScaled  = 1000
	MaxTypes   = 4
	MaxClasses = 4
)

// Scaling lets the controller choose the number of active instances that meets the pool's slo.
type Scaling struct {
	// Min is the minimum number of active instances. Default: 1.
	Min int `yaml:"min,omitempty"`
	// Max is the maximum number of active instances, up to 1000, excluding standbys.
	Max int `yaml:"max"`
	// Policy is predictive, lazy (for the current load), rule (Kubernetes' rule, at 80%
	// utilization) or fixed (at min). Default: predictive.
	Policy string `yaml:"policy,omitempty"`
	// Model is the performance model: combined, kriging, queueing, linear, m5 or mars. Default: combined.
	Model string `yaml:"model,omitempty"`
	// Observe reports decisions as events without applying them, like the pool's observe mode. Default: false.
	Observe bool `yaml:"observe,omitempty"`
	// Interval is the time between decisions, from 1s to 5m. Default: 15s.
	Interval Duration `yaml:"interval,omitempty"`
	// Types are up to four kinds of instance to choose among. Default: all instances are identical.
	Types []InstanceType `yaml:"types,omitempty"`
	// Classes are up to four kinds of request with objectives of their own. Default: none.
	Classes []RequestClass `yaml:"classes,omitempty"`
	// Staging is a CSV file from a load test, for the models to start from. Default: none.
	Staging string `yaml:"staging,omitempty"`
}

// InstanceType is a kind of instance.
type InstanceType struct {
	// Name is what an agent gives as its instance's type.
	Name string `yaml:"name"`
	// Price is what an instance costs, in the same unit as the other types'.
	Price float64 `yaml:"price"`
	// Size is an initial estimate of its capacity, relative to the other types'. Default: its price.
	Size float64 `yaml:"size,omitempty"`
	// Max is the maximum number of active instances of this type. Default: the pool's.
	Max int `yaml:"max,omitempty"`
}

// RequestClass is a kind of request.
type RequestClass struct {
	// Name is used in events and staging data.
	Name string `yaml:"name"`
	// Path is a prefix, such as /search. A request belongs to the first class that it matches.
	Path string `yaml:"path"`
	// SLO is the objective for the mean latency of these requests.
	SLO Duration `yaml:"slo"`
}

// Warm reports whether the pool can only start and stop the instances that its agents have.
func (p Pool) Warm() bool { return p.Provider == nil }

func (s *Scaling) normalize(pool sourcePosition, p *Pool) {
	at := pool.key("scaling")
	if p.SLO == 0 {
		at.reject("needs an objective: give the pool one, such as `slo: 200ms`")
	}
	s.Min, s.Interval = cmp.Or(s.Min, 1), cmp.Or(s.Interval, Duration(15*time.Second))
	at.key("min").checkCount(s.Min)
	if s.Max < s.Min || s.Max > MaxScaled {
		at.key("max").reject(fmt.Sprintf("write the maximum number of active instances, from min (%d) to %d", s.Min, MaxScaled))
	} else if p.Active > 0 && (p.Active < s.Min || p.Active > s.Max) {
		pool.key("active").reject("is the initial instance count: keep it within scaling's min and max, or remove it")
	}
	if s.Interval.Std() < time.Second || s.Interval.Std() > 5*time.Minute {
		at.key("interval").reject("write from 1s to 5m")
	}
	normalizeEnum(at.key("policy"), &s.Policy, "predictive", "lazy", "rule", "fixed")
	normalizeEnum(at.key("model"), &s.Model, "combined", "kriging", "queueing", "linear", "m5", "mars")
	s.normalizeTypes(at.key("types"))
	s.checkClasses(at.key("classes"))
	if len(s.Classes) > 0 && (p.HAProxy != nil || p.Protocol == TCP) {
		at.key("classes").reject("only the built-in HTTP balancer can classify requests: remove this key")
	}
	at.resolvePath(&s.Staging)
	if s.Staging != "" {
		if _, err := os.Stat(s.Staging); err != nil {
			at.key("staging").reject(err.Error())
		}
	}
}

func (s *Scaling) normalizeTypes(at sourcePosition) {
	if len(s.Types) > MaxTypes {
		at.reject(fmt.Sprintf("at most %d types are allowed", MaxTypes))
		return
	}
	totalMax := 0
	for i := range s.Types {
		t, at := &s.Types[i], at.index(i)
		at.key("name").checkName(t.Name)
		if slices.ContainsFunc(s.Types[:i], func(earlier InstanceType) bool { return earlier.Name == t.Name }) {
			at.key("name").reject(fmt.Sprintf("%q is used twice: give each type its own name", t.Name))
		}
		if !(t.Price > 0) || math.IsInf(t.Price, 0) {
			at.key("price").reject("write a number above zero, such as the price of an hour")
		}
		if !(t.Size >= 0) || math.IsInf(t.Size, 0) {
			at.key("size").reject("write a number above zero, such as the count of processors")
		} else if (t.Size == 0) != (s.Types[0].Size == 0) {
			at.key("size").reject("give a size for every type, or for none")
		}
		at.key("max").checkCount(t.Max)
		t.Max = min(cmp.Or(t.Max, s.Max), s.Max)
		totalMax += t.Max
	}
	for i, t := range s.Types {
		s.Types[i].Size = cmp.Or(t.Size, t.Price)
	}
	if totalMax > 0 && totalMax < s.Min {
		at.reject(fmt.Sprintf("these allow %d instances in total, and min is %d", totalMax, s.Min))
	}
}

func (s *Scaling) checkClasses(at sourcePosition) {
	if len(s.Classes) > MaxClasses {
		at.reject(fmt.Sprintf("at most %d classes are allowed", MaxClasses))
		return
	}
	for i, class := range s.Classes {
		at := at.index(i)
		at.key("name").checkName(class.Name)
		if !strings.HasPrefix(class.Path, "/") {
			at.key("path").reject("write the start of a path, such as /search")
		}
		if class.SLO == 0 {
			at.key("slo").reject("write the objective for this class, such as 500ms")
		}
		if slices.ContainsFunc(s.Classes[:i], func(earlier RequestClass) bool {
			return earlier.Name == class.Name || strings.HasPrefix(class.Path, earlier.Path)
		}) {
			at.reject("an earlier class has this name or takes all of these requests: rename it, or put the longer path first")
		}
	}
}
