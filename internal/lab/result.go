package lab

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strings"
	"time"
)

// Outcome is the result of one request.
type Outcome struct {
	Kind     Kind
	Due      time.Time
	Latency  time.Duration
	Instance string
	Err      error
}

// Result aggregates the completed requests.
type Result struct {
	Sent   int `json:"sent"`
	Failed int `json:"failed"`
	// Failures counts the failed requests by cause, and Instances the others by instance name.
	Failures  map[string]int `json:"failures,omitempty"`
	Instances map[string]int `json:"instances,omitempty"`
	// The percentiles, accurate to 1%, are of the requests that succeeded, other than streams and WebSockets.
	P50 time.Duration `json:"p50_ns"`
	P95 time.Duration `json:"p95_ns"`
	P99 time.Duration `json:"p99_ns"`
	Max time.Duration `json:"max_ns"`
}

func (r Result) String() string {
	const precision = 10 * time.Microsecond
	var text strings.Builder
	fmt.Fprintf(&text, "%d sent, %d failed; p50 %v, p95 %v, p99 %v, max %v", r.Sent, r.Failed,
		r.P50.Round(precision), r.P95.Round(precision), r.P99.Round(precision), r.Max.Round(precision))
	for _, cause := range slices.Sorted(maps.Keys(r.Failures)) {
		fmt.Fprintf(&text, "; %d × %s", r.Failures[cause], cause)
	}
	return text.String()
}

const (
	bucketRatio = 1.01
	// bucketCount buckets span from a microsecond to over an hour.
	bucketCount = 2300
	maxCauses   = 32
)

type resultAccumulator struct {
	Result
	latencies    [bucketCount]int
	latencyCount int
	// succeeded is indexed by a request's number.
	succeeded []bool
}

func (t *resultAccumulator) add(number int, outcome Outcome) {
	if t.Sent == 0 {
		t.Failures, t.Instances = map[string]int{}, map[string]int{}
	}
	t.Sent++
	for len(t.succeeded) <= number {
		t.succeeded = append(t.succeeded, false)
	}
	if outcome.Err != nil {
		t.Failed++
		cause := describeFailure(outcome.Err)
		if t.Failures[cause] == 0 && len(t.Failures) >= maxCauses {
			cause = "other"
		}
		t.Failures[cause]++
		return
	}
	t.succeeded[number] = true
	if outcome.Instance != "" {
		t.Instances[outcome.Instance]++
	}
	if !outcome.Kind.Stream && !outcome.Kind.Socket {
		micros := max(float64(outcome.Latency)/float64(time.Microsecond), 1)
		t.latencies[min(int(math.Ceil(math.Log(micros)/math.Log(bucketRatio))), bucketCount-1)]++
		t.latencyCount++
		t.Max = max(t.Max, outcome.Latency)
	}
}

// describeFailure omits port numbers, which would make every failure a distinct cause.
func describeFailure(err error) string {
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Err.Error()
	}
	return err.Error()
}

func (t *resultAccumulator) result() Result {
	r := t.Result
	r.Failures, r.Instances = maps.Clone(r.Failures), maps.Clone(r.Instances)
	r.P50, r.P95, r.P99 = t.percentile(0.5), t.percentile(0.95), t.percentile(0.99)
	return r
}

func (t *resultAccumulator) percentile(share float64) time.Duration {
	rank := int(math.Ceil(share * float64(t.latencyCount)))
	for bucket, count := range &t.latencies {
		rank -= count
		if rank <= 0 {
			return min(time.Duration(math.Pow(bucketRatio, float64(bucket))*float64(time.Microsecond)), t.Max)
		}
	}
	return t.Max
}
