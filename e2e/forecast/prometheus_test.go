//go:build e2e

package forecast

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"panacea/e2e/harness"
)

// generateOpenMetrics returns two days of samples for a service with one instance that leaks to 1 GiB every 20
// hours and one that is stable, and for a JVM and a container that have 10 and 30 hours left.
func generateOpenMetrics(until time.Time) string {
	const life, step = 20 * 3600, 120
	from := until.Add(-48 * time.Hour).Unix()
	const leaky, level = `job="shop",instance="leaky:80"`, `job="shop",instance="level:80"`
	var text strings.Builder
	write := func(metric, labels string, value func(age int64) int64) {
		for at := from; at <= until.Unix(); at += step {
			fmt.Fprintf(&text, "%s{%s} %d %d\n", metric, labels, value(at-from), at)
		}
	}
	write("process_resident_memory_bytes", leaky, func(age int64) int64 { return 224<<20 + age%life*(800<<20)/life })
	write("process_resident_memory_bytes", level, func(age int64) int64 { return 900<<20 + age%7<<20 })
	write("process_start_time_seconds", leaky, func(age int64) int64 { return from + age/life*life })
	write("process_start_time_seconds", level, func(int64) int64 { return from })
	const jvm, pod = `job="other",instance="jvm:80",`, `job="other",instance="node:10250",pod="web-1",container="web"`
	write("jvm_memory_used_bytes", jvm+`area="heap",id="old"`, func(age int64) int64 { return age << 10 })
	write("jvm_memory_used_bytes", jvm+`area="heap",id="eden"`, func(int64) int64 { return 1 << 20 })
	write("jvm_memory_max_bytes", jvm+`area="heap",id="old"`, func(int64) int64 { return 1<<20 + 58*3600<<10 })
	write("jvm_memory_max_bytes", jvm+`area="heap",id="eden"`, func(int64) int64 { return -1 })
	write("container_memory_working_set_bytes", pod, func(age int64) int64 { return age << 10 })
	write("container_spec_memory_limit_bytes", pod, func(int64) int64 { return 78 * 3600 << 10 })
	for _, generation := range []string{"Young", "Old"} {
		pool := fmt.Sprintf(`job="ended",instance="zgc:80",area="heap",id="ZGC %s Generation"`, generation)
		write("jvm_memory_used_bytes", pool, func(int64) int64 { return 100 })
		write("jvm_memory_max_bytes", pool, func(int64) int64 { return 1000 })
	}
	// Like cAdvisor's, this series has no stale marker after its last sample.
	for age := int64(0); age <= 600; age += step {
		fmt.Fprintf(&text, "container_memory_working_set_bytes{job=\"ended\",pod=\"web-0\"} %d %d\n", age, until.Unix()-3600+age)
	}
	return text.String() + "# EOF\n"
}

func TestPredict_ReadsRangeFromPrometheus(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.RequirePrograms("prometheus", "promtool")
	until, address := time.Now().Add(-4*time.Hour).Truncate(time.Hour), h.AllocateAddress()
	h.Exec("promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=72h",
		h.WriteFile("metrics", generateOpenMetrics(until)), h.Path("tsdb"))
	h.Start("prometheus", "prometheus", "--config.file="+h.WriteFile("prometheus.yml", "{}\n"),
		"--storage.tsdb.path="+h.Path("tsdb"), "--web.listen-address="+address)
	h.WaitUntil(harness.DefaultTimeout, "Prometheus to be ready", func() bool {
		response, err := http.Get("http://" + address + "/-/ready")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	predict := func(arguments ...string) []string {
		return append([]string{h.Bin("panaceactl"), "predict", "--lead", "5m", "--prometheus", "http://" + address, "--until",
			until.Format(time.RFC3339)}, arguments...)
	}

	// At this step the range takes two queries.
	table := h.Exec(predict("--match", `job="shop"`, "--last", "3d", "--step", "20s", "--memory-limit", "1GiB", "--save",
		h.Path("shop.csv"))...)
	t.Log("\n" + table)
	for _, expected := range []string{
		"leaky:80#3", "level:80#1", "saved 2/2", "needless restarts 0/2", "memory, 40 MiB an hour",
	} {
		if !strings.Contains(table, expected) {
			t.Errorf("the table lacks %q", expected)
		}
	}
	if saved := h.Exec(h.Bin("panaceactl"), "predict", "--lead", "5m", h.Path("shop.csv")); saved != table {
		t.Errorf("the saved recording gives\n%s", saved)
	}
	others := h.Exec(predict("--match", `job="other"`, "--last", "2d", "--step", "2m")...)
	if !regexp.MustCompile(`jvm:80#1 .* heap .* about (9h5|10h0).*\nweb-1/web#1 .* memory .* about 1d[56]h`).MatchString(others) {
		t.Errorf("the JVM and the container give\n%s", others)
	}
	ended := h.Exec(predict("--match", `job="ended"`, "--last", "2h", "--save", h.Path("ended.csv"))...)
	if !regexp.MustCompile(`web-0#1 +10m0s `).MatchString(ended) {
		t.Errorf("expected web-0 to have lasted 10m:\n%s", ended)
	}
	if recording, err := os.ReadFile(h.Path("ended.csv")); err != nil || !strings.Contains(string(recording), "Z,200,1000,") {
		t.Errorf("expected a ZGC heap of 200 in 1000: %v\n%.600s", err, recording)
	}
	for expected, arguments := range map[string][]string{
		"check the labels": {"--match", `job="none"`},
		"parse error":      {"--match", `job=shop`},
	} {
		if output, err := h.Command(predict(arguments...)...).CombinedOutput(); err == nil ||
			!strings.Contains(string(output), expected) {
			t.Errorf("%v: got %v and %q, expected %q", arguments, err, output, expected)
		}
	}
}
