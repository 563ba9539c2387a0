package promrange

import (
	"fmt"
	"strings"
)

// A metric is one exporter's series for a column.
type metric struct {
	// selector has MATCH in place of the user's matchers.
	selector string
	// poolLabels, if set, distinguish a JVM's memory pools, which are summed.
	poolLabels string
}

const (
	micrometerPoolLabels    = "area, id"
	openTelemetryPoolLabels = "jvm_memory_type, jvm_memory_pool_name"
)

// usageMetrics are the defaults for instanceColumns, in order of preference: those of cAdvisor and
// of the usual client libraries.
var usageMetrics = map[string][]metric{
	"memory_bytes": {{selector: `container_memory_working_set_bytes{MATCH}`}, {selector: `process_resident_memory_bytes{MATCH}`}},
	"heap_bytes": {
		{`jvm_memory_used_bytes{area="heap",MATCH}`, micrometerPoolLabels},
		{`jvm_memory_bytes_used{area="heap",MATCH}`, micrometerPoolLabels},
		{`jvm_memory_used_bytes{jvm_memory_type="heap",MATCH}`, openTelemetryPoolLabels},
		{selector: `java_lang_Memory_HeapMemoryUsage_used{MATCH}`},
		{selector: `java_lang_memory_heapmemoryusage_used{MATCH}`},
		{selector: `nodejs_heap_size_used_bytes{MATCH}`},
		{selector: `go_memstats_heap_alloc_bytes{MATCH}`},
	},
	"threads": {{selector: `go_threads{MATCH}`}, {selector: `jvm_threads_current{MATCH}`},
		{selector: `jvm_threads_live_threads{MATCH}`}},
	"fds": {{selector: `process_open_fds{MATCH}`}, {selector: `process_files_open_files{MATCH}`}},
}

// otherQueries are the defaults for the remaining columns, in order of preference.
var otherQueries = map[string][]string{
	"memory_limit_bytes": {`container_spec_memory_limit_bytes{MATCH} > 0`},
	"heap_limit_bytes": {
		// Each generation of ZGC reports the whole heap's maximum.
		`max without (` + micrometerPoolLabels + `) (jvm_memory_max_bytes{area="heap",id=~"ZGC .* Generation",MATCH} > 0)`,
		`max without (` + openTelemetryPoolLabels + `) (jvm_memory_limit_bytes{jvm_memory_type="heap",jvm_memory_pool_name=~"ZGC .* Generation",MATCH} > 0)`,
		`sum without (` + micrometerPoolLabels + `) (jvm_memory_max_bytes{area="heap",MATCH} > 0 or jvm_memory_bytes_max{area="heap",MATCH} > 0)`,
		`sum without (` + openTelemetryPoolLabels + `) (jvm_memory_limit_bytes{jvm_memory_type="heap",MATCH} > 0)`,
		`java_lang_Memory_HeapMemoryUsage_max{MATCH} > 0`,
		`java_lang_memory_heapmemoryusage_max{MATCH} > 0`,
		`nodejs_heap_size_limit_bytes{MATCH}`,
		// Without GOMEMLIMIT the value is the largest int64.
		`go_gc_gomemlimit_bytes{MATCH} < 2^62`,
	},
	"fds_limit": {`process_max_fds{MATCH}`, `process_files_max_files{MATCH}`},
	StartColumn: {`container_start_time_seconds{MATCH}`, `process_start_time_seconds{MATCH}`},
}

// A columnQuery is the PromQL for one column.
type columnQuery struct {
	values string
	// timestamps, if set, gives for each point of values the time at which it was scraped.
	timestamps string
}

func buildDefaultQueries(match string) map[string]columnQuery {
	combine := func(alternatives []string) string {
		return strings.ReplaceAll(strings.Join(alternatives, " or "), "MATCH", match)
	}
	queries := map[string]columnQuery{}
	for column, alternatives := range otherQueries {
		queries[column] = columnQuery{values: combine(alternatives)}
	}
	for column, metrics := range usageMetrics {
		var values, timestamps []string
		for _, m := range metrics {
			// timestamp() returns a sample's own time only when its argument is a plain selector.
			value, timestamp := m.selector, "timestamp("+m.selector+")"
			if m.poolLabels != "" {
				value = fmt.Sprintf("sum without (%s) (%s)", m.poolLabels, value)
				timestamp = fmt.Sprintf("max without (%s) (%s)", m.poolLabels, timestamp)
			}
			values, timestamps = append(values, value), append(timestamps, timestamp)
		}
		queries[column] = columnQuery{combine(values), combine(timestamps)}
	}
	return queries
}
