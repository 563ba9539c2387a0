package probe

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"panacea/agent/proc"
	"panacea/internal/fleet"
	"panacea/internal/loopback"
)

const (
	scrapeTimeout = 2 * time.Second
	maxPageBytes  = 16 << 20
	maxLineBytes  = 1 << 20
)

// heapMetrics are the names under which runtimes publish their heap, in order of preference.
// Only series with the label count, and they are added up.
var heapMetrics = [...]struct{ used, limit, label string }{
	{"jvm_memory_used_bytes", "jvm_memory_max_bytes", `area="heap"`},              // Micrometer, client_java 1
	{"jvm_memory_bytes_used", "jvm_memory_bytes_max", `area="heap"`},              // client_java 0
	{"jvm_memory_used_bytes", "jvm_memory_limit_bytes", `jvm_memory_type="heap"`}, // OpenTelemetry
	{"java_lang_Memory_HeapMemoryUsage_used", "java_lang_Memory_HeapMemoryUsage_max", ""},
	{"java_lang_memory_heapmemoryusage_used", "java_lang_memory_heapmemoryusage_max", ""}, // lowercaseOutputName
	{"nodejs_heap_size_used_bytes", "nodejs_heap_size_limit_bytes", ""},
	{"go_memstats_heap_alloc_bytes", "go_gc_gomemlimit_bytes", ""},
}

// HeapScraper reads a service's heap from its Prometheus endpoint.
type HeapScraper struct {
	url    string
	client *http.Client
}

// NewHeapScraper returns a reader of the page at url. It uses no proxy and follows no redirect.
func NewHeapScraper(url string) HeapScraper {
	return HeapScraper{url, &http.Client{
		Timeout:       scrapeTimeout,
		Transport:     &http.Transport{DialContext: loopback.Dial, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Close drops the connection to the service.
func (h HeapScraper) Close() { h.client.CloseIdleConnections() }

// Read returns the heap's use, and the lower of its published and configured limits (0 for none).
func (h HeapScraper) Read(ctx context.Context, configured float64) (fleet.Use, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, h.url, nil)
	if err != nil {
		return fleet.Use{}, err
	}
	request.Header.Set("Accept", "text/plain;version=0.0.4")
	response, err := h.client.Do(request)
	if err != nil {
		return fleet.Use{}, errors.Unwrap(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fleet.Use{}, fmt.Errorf("the endpoint answers %s", response.Status)
	}
	return parseHeap(http.MaxBytesReader(nil, response.Body, maxPageBytes), configured)
}

// parseHeap skims the page. Parsing all of a JVM's each second would cost more than the rest of the agent.
func parseHeap(page io.Reader, configured float64) (fleet.Use, error) {
	var sums [len(heapMetrics)]struct{ used, limit, zgcLimit float64 }
	lines := bufio.NewScanner(page)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		for i, names := range heapMetrics {
			sums[i].used += parseSeriesValue(lines.Bytes(), names.used, names.label)
			// Each generation of ZGC reports the whole heap as its maximum.
			if limit := parseSeriesValue(lines.Bytes(), names.limit, names.label); limit > 0 && bytes.Contains(lines.Bytes(), []byte(`"ZGC `)) {
				sums[i].zgcLimit = max(sums[i].zgcLimit, limit)
			} else {
				sums[i].limit += limit
			}
		}
	}
	if err := lines.Err(); err != nil {
		return fleet.Use{}, fmt.Errorf("read the page (16 MiB at most): %w", err)
	}
	for i, sum := range sums {
		if sum.used > 0 {
			g := newLimitSelector(sum.used, configured)
			if limit := sum.limit + sum.zgcLimit; limit > 0 {
				g.offerLimit(limit, heapMetrics[i].limit)
			}
			return g.Use, nil
		}
	}
	return fleet.Use{}, errors.New("the page has no JVM, Node.js or Go heap metric")
}

// parseSeriesValue returns the value of a line of the named metric, or 0. So does a value that stands for
// "no limit", which is -1 for the JVM and the largest integer for Go.
func parseSeriesValue(line []byte, name, label string) float64 {
	rest, ok := bytes.CutPrefix(line, []byte(name))
	if !ok || len(rest) == 0 || rest[0] != '{' && rest[0] != ' ' && rest[0] != '\t' || !bytes.Contains(rest, []byte(label)) {
		return 0
	}
	if value, _ := proc.Text(rest[bytes.LastIndexByte(rest, '}')+1:]).Field(0); value > 0 && value < noLimit {
		return value
	}
	return 0
}
