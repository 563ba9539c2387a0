// Package fleet is the vocabulary that agents, controllers and tools share.
package fleet

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// Resource is something an instance can run out of.
type Resource uint8

// The resources, in the order of Sample.Use. That order is stored and sent, so only append.
const (
	Memory        Resource = iota // bytes the kernel would kill for
	Heap                          // bytes of runtime heap; see FeatureHeapRetained
	Threads                       // count
	FDs                           // count
	Latency                       // milliseconds; its limit is the pool's objective
	Metaspace                     // bytes of JVM class metadata
	DirectBuffers                 // bytes of JVM direct buffers
	DeletedFiles                  // bytes of disk held by deleted files that are still open
	Resources
)

// Exhaustible lists the resources whose exhaustion is a crash: all but Latency.
var Exhaustible = []Resource{Memory, Heap, Threads, FDs, Metaspace, DirectBuffers, DeletedFiles}

var resourceNames = [Resources]string{"memory", "heap", "threads", "fds", "latency", "metaspace", "direct_buffers", "deleted_files"}

func (r Resource) String() string { return resourceNames[r] }

// IsBytes reports whether r is measured in bytes.
func (r Resource) IsBytes() bool { return r != Threads && r != FDs && r != Latency }

// MarshalText writes the resource's name.
func (r Resource) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads a resource's name.
func (r *Resource) UnmarshalText(text []byte) error {
	i := slices.Index(resourceNames[:], string(text))
	if i < 0 {
		return fmt.Errorf("unknown resource %q: use one of %v", text, resourceNames)
	}
	*r = Resource(i)
	return nil
}

// Reading is a measurement that may be missing. The zero value is unknown.
type Reading struct {
	Value float64
	Known bool
}

// Known returns a reading of value.
func Known(value float64) Reading { return Reading{Value: value, Known: true} }

// MarshalJSON writes a number, or null for unknown.
func (r Reading) MarshalJSON() ([]byte, error) {
	if !r.Known {
		return []byte("null"), nil
	}
	return json.Marshal(r.Value)
}

// UnmarshalJSON reads a number, or null for unknown.
func (r *Reading) UnmarshalJSON(data []byte) (err error) {
	if *r = (Reading{Known: string(data) != "null"}); r.Known {
		r.Value, err = strconv.ParseFloat(string(data), 64)
	}
	return err
}

// Use is how much of a resource is taken, and how much there is.
type Use struct {
	Used  Reading `json:"used,omitzero"`
	Limit Reading `json:"limit,omitzero"`
	// Source says where the limit came from, such as "cgroup v2" or "config".
	Source string `json:"source,omitempty"`
}

// Share returns the used part of the limit, or 0 if either is unknown.
func (u Use) Share() float64 {
	if !u.Used.Known || u.Limit.Value <= 0 {
		return 0
	}
	return u.Used.Value / u.Limit.Value
}

// Sample is one reading of an instance.
type Sample struct {
	Time              time.Time      `json:"time"`
	Use               [Resources]Use `json:"use"`
	CPUPercent        Reading        `json:"cpu_percent,omitzero"`
	RequestsPerSecond Reading        `json:"requests_per_second,omitzero"`
	// Features are further inputs for the learners, by recording column name.
	Features map[string]float64 `json:"features,omitempty"`
}

// GenerationTime is the feature that holds the milliseconds between two samples of an agent.
const GenerationTime = "generation_ms"

// The features that describe a JVM or Node.js process to the forecast.
const (
	// FeatureHeapRetained is 1 if Heap estimates retained data. Otherwise Heap includes garbage.
	FeatureHeapRetained = "heap_retained"
	// FeatureHeapResident is the part of Memory that is Java heap, and FeatureHeapMax the most that it can be.
	FeatureHeapResident = "memory_heap_bytes"
	FeatureHeapMax      = "memory_heap_max_bytes"
	// FeatureHeapResize is a lower bound on the seconds until a growing array needs a copy that does not fit in the heap.
	FeatureHeapResize = "heap_resize_seconds"
)
