package recording

import (
	"strings"
	"unicode"

	"panacea/internal/fleet"
)

const (
	runColumn   = "run"
	timeColumn  = "time"
	dateColumn  = "date"
	eventColumn = "event"
	rateColumn  = "requests_per_second"
)

// measure is a numeric column with a dedicated field in fleet.Sample.
type measure struct {
	name    string
	isLimit bool
	units   units
	field   func(*fleet.Sample) *fleet.Reading
}

// units are the suffixes a cell may carry, as dashboards export them, with their factors.
type units map[string]float64

var (
	byteUnits = units{
		"b": 1, "bytes": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}
	millisecondUnits = units{"ns": 1e-6, "µs": 1e-3, "us": 1e-3, "ms": 1, "s": 1e3}
	rateUnits        = units{"req/s": 1, "rps": 1, "/s": 1}
)

var measures = []measure{
	newUsageMeasure("memory_bytes", fleet.Memory, byteUnits), newLimitMeasure("memory_limit_bytes", fleet.Memory, byteUnits),
	newUsageMeasure("heap_bytes", fleet.Heap, byteUnits), newLimitMeasure("heap_limit_bytes", fleet.Heap, byteUnits),
	newUsageMeasure("threads", fleet.Threads, nil), newLimitMeasure("threads_limit", fleet.Threads, nil),
	newUsageMeasure("fds", fleet.FDs, nil), newLimitMeasure("fds_limit", fleet.FDs, nil),
	{name: "cpu_percent", units: units{"%": 1}, field: func(s *fleet.Sample) *fleet.Reading { return &s.CPUPercent }},
	{name: rateColumn, units: rateUnits, field: func(s *fleet.Sample) *fleet.Reading { return &s.RequestsPerSecond }},
	newUsageMeasure("latency_ms", fleet.Latency, millisecondUnits),
	newLimitMeasure("latency_limit_ms", fleet.Latency, millisecondUnits),
	newUsageMeasure("metaspace_bytes", fleet.Metaspace, byteUnits),
	newLimitMeasure("metaspace_limit_bytes", fleet.Metaspace, byteUnits),
	newUsageMeasure("direct_buffers_bytes", fleet.DirectBuffers, byteUnits),
	newLimitMeasure("direct_buffers_limit_bytes", fleet.DirectBuffers, byteUnits),
	newUsageMeasure("deleted_files_bytes", fleet.DeletedFiles, byteUnits),
	newLimitMeasure("deleted_files_limit_bytes", fleet.DeletedFiles, byteUnits),
}

func newUsageMeasure(name string, r fleet.Resource, u units) measure {
	return measure{name: name, units: u, field: func(s *fleet.Sample) *fleet.Reading { return &s.Use[r].Used }}
}

func newLimitMeasure(name string, r fleet.Resource, u units) measure {
	return measure{name: name, isLimit: true, units: u, field: func(s *fleet.Sample) *fleet.Reading { return &s.Use[r].Limit }}
}

// aliases are names from Prometheus and spreadsheets. The first that is present substitutes for a missing column.
var aliases = []struct{ from, to string }{
	{"timestamp", timeColumn},
	{"datetime", timeColumn},
	{"time_s", timeColumn},
	{"time_seconds", timeColumn},
	{"time_utc", timeColumn},
	{dateColumn, timeColumn},
	{"run_id", runColumn},
	{"instance", runColumn},
	{"container_memory_working_set_bytes", "memory_bytes"},
	{"process_resident_memory_bytes", "memory_bytes"},
	{"container_spec_memory_limit_bytes", "memory_limit_bytes"},
	{"process_open_fds", "fds"},
	{"process_max_fds", "fds_limit"},
}

// normalizeName drops case and punctuation, so that "Memory (bytes)" matches memory_bytes.
func normalizeName(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

var standardNames = func() map[string]string {
	names := map[string]string{runColumn: runColumn, timeColumn: timeColumn, eventColumn: eventColumn,
		normalizeName(fleet.GenerationTime): fleet.GenerationTime}
	for _, m := range measures {
		names[normalizeName(m.name)] = m.name
	}
	return names
}()

// stripLabels drops the labels from a Prometheus series, such as process_open_fds{job="shop"}.
func stripLabels(header string) string {
	name, _, _ := strings.Cut(header, "{")
	return name
}

func canonicalizeHeader(header string) string {
	if name, ok := standardNames[normalizeName(stripLabels(header))]; ok {
		return name
	}
	return header
}

// Text returns a CSV cell that a spreadsheet shows as text and never runs as a formula.
// Read undoes it.
func Text(text string) string {
	if looksLikeFormula(text) {
		return "'" + text
	}
	return text
}

func unescapeText(cell string) string {
	if rest, quoted := strings.CutPrefix(cell, "'"); quoted && looksLikeFormula(rest) {
		return rest
	}
	return cell
}

func looksLikeFormula(text string) bool {
	text = strings.TrimLeft(text, "' ")
	return text != "" && strings.ContainsRune("=+-@\t\r\n", rune(text[0]))
}
