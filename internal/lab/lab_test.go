package lab

import (
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"panacea/internal/testutil"
)

func startService(t *testing.T, service Service) (url string, ended <-chan error) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	result := make(chan error, 1)
	go func() { result <- service.Serve(t.Context(), listener) }()
	return "http://" + listener.Addr().String(), result
}

func runLoad(t *testing.T, load Load) *Traffic {
	t.Helper()
	load.Duration = time.Minute
	traffic, err := load.Start(t.Context())
	testutil.Must(t, err)
	traffic.Wait()
	return traffic
}

func TestAudit_FindsRepeatedAndUnrecordedRequests(t *testing.T) {
	ledger := filepath.Join(t.TempDir(), "ledger")
	url, _ := startService(t, Service{Name: "a", Ledger: ledger})
	traffic := runLoad(t, Load{URL: url, Requests: 102, Mix: FullMix})
	if result := traffic.Result(); result.Failed != 0 || result.Instances["a"] != 102 {
		t.Fatalf("got %v, answered by %v", result, result.Instances)
	}
	for expected, ledgers := range map[Audit][]string{
		{}:                                 {ledger},
		{Repeated: 102, RepeatedPosts: 48}: {ledger, ledger},
		{Unrecorded: 102}:                  {os.DevNull},
	} {
		if got, err := traffic.Audit(ledgers...); got != expected || err != nil {
			t.Errorf("ledgers %v: got %+v, %v; expected %+v", ledgers, got, err, expected)
		}
	}
}

func TestLoad_CountsEveryFailure(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch requests.Add(1) {
		case 1:
			w.WriteHeader(http.StatusBadGateway)
		case 2:
			_, _ = w.Write([]byte("other"))
		case 4:
			panic(http.ErrAbortHandler)
		default:
			_, _ = w.Write([]byte(r.Header.Get(IDHeader)))
		}
	}))
	defer server.Close()
	result := runLoad(t, Load{URL: server.URL, Requests: 5, Concurrency: 1, Mix: []Kind{{}}}).Result()
	for _, cause := range []string{"status 502", errWrongBody.Error(), errResent.Error()} {
		if result.Failures[cause] != 1 || result.Failed != 3 {
			t.Errorf("expected 3 failures, one of them %q; got %v", cause, result)
		}
	}
}

func TestLoad_AnyService(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		switch requests.Add(1) {
		case 1:
			w.WriteHeader(http.StatusNotFound)
		case 2:
			w.Header().Set("Content-Length", "100000")
		case 3:
			w.Header().Set(NameHeader, "lab")
		case 4:
			w.WriteHeader(http.StatusFound)
		}
		_, _ = w.Write(make([]byte, 50_000))
	}))
	defer server.Close()
	result := runLoad(t, Load{URL: server.URL, Requests: 8, Concurrency: 1, AnyService: true}).Result()
	if expected := map[string]int{"status 404": 1, "unexpected EOF": 1,
		errWrongBody.Error(): 1}; !maps.Equal(result.Failures, expected) {
		t.Errorf("got %v, expected the failures %v", result, expected)
	}
}

func TestService_CrashesAtLimit(t *testing.T) {
	used, err := readPrivateMemory()
	testutil.RequirePrerequisite(t, err)
	for _, service := range []Service{
		{Fault: Memory, PerRequest: 1 << 20, Limit: used + 8<<20},
		{Fault: Threads, PerRequest: 2, Limit: 40},
		{Fault: Slow, PerSecond: 100, Limit: 20},
	} {
		url, ended := startService(t, service)
		runLoad(t, Load{URL: url, Requests: 100, Concurrency: 1})
		if err := <-ended; !errors.Is(err, ErrLimit) {
			t.Errorf("%s: ended with %v", service.Fault, err)
		}
	}
}

func TestLeak_WarmUpPlateaus(t *testing.T) {
	cache, _ := newLeak(WarmUp, 4<<20)
	for range 100 {
		testutil.Must(t, cache.grow(300_000))
	}
	if cache.allocated != 2<<20 {
		t.Errorf("took %.0f bytes, expected half of the limit", cache.allocated)
	}
}

func TestValidation_RequiresLimit(t *testing.T) {
	for _, limit := range []float64{0, -1, math.NaN(), math.Inf(1)} {
		if _, err := newLeak(Memory, limit); err == nil {
			t.Errorf("a leak took the limit %v", limit)
		}
	}
	if MemoryInjector(0).Run(t.Context(), nil, nil) == nil {
		t.Error("an injector ran with no limit")
	}
	if _, err := (Load{URL: "http://127.0.0.1:0"}).Start(t.Context()); err == nil {
		t.Error("a load ran with no duration")
	}
}

func TestScheduleRequests_FollowsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rates := []float64{100, 0, 0.5, 0.5, 1000}
		load := Load{Requests: 10_000, Rate: func(elapsed time.Duration) float64 { return rates[min(int(elapsed.Seconds()), 4)] }}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		schedule := make(chan scheduledRequest, load.Requests)
		load.scheduleRequests(ctx, schedule)
		if got := len(schedule); got < 1090 || got > 1101 {
			t.Errorf("sent %d requests, expected 1101, less at most one step at the last rate", got)
		}
	})
}

func TestResult_PercentilesWithinOnePercent(t *testing.T) {
	var sum resultAccumulator
	for i := range 1000 {
		sum.add(i, Outcome{Latency: time.Duration(i+1) * time.Millisecond})
	}
	result := sum.result()
	for expected, got := range map[float64]time.Duration{0.5: result.P50, 0.95: result.P95, 0.99: result.P99, 1: result.Max} {
		if math.Abs(got.Seconds()/expected-1) > 0.01 {
			t.Errorf("got %v, expected %v s", got, expected)
		}
	}
}

func TestInjector_MatchesDistribution(t *testing.T) {
	const draws = 100_000
	for _, c := range []struct {
		injector                Injector
		wait, deviation, amount float64
	}{
		// An exponential whose mean m is itself random has variance 2E[m²] - E[m]².
		{MemoryInjector(1), 5.25, 6.53, 5<<20 + 512},
		{ThreadInjector(1), 125, 139.2, 1},
	} {
		random := rand.New(rand.NewPCG(1, 2))
		var mean, square, size float64
		for range draws {
			wait, amount := c.injector.sampleLeak(random)
			mean += wait.Seconds() / draws
			square += wait.Seconds() * wait.Seconds() / draws
			size += float64(amount) / draws
		}
		deviation := math.Sqrt(square - mean*mean)
		if max(math.Abs(mean/c.wait-1), math.Abs(deviation/c.deviation-1), math.Abs(size/c.amount-1)) > 0.02 {
			t.Errorf("%s: waits %.2f ± %.2f s for %.0f; expected %+v", c.injector.Fault, mean, deviation, size, c)
		}
	}
}

func TestInjector_StopsAtLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var leaked int64
		err := MemoryInjector(12<<20).Run(t.Context(), rand.New(rand.NewPCG(1, 2)), func(total int64) { leaked = total })
		if err != nil || leaked != 12<<20 {
			t.Errorf("leaked %d bytes: %v", leaked, err)
		}
	})
}
