package promrange

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"panacea/internal/fleet"
	"panacea/internal/recording"
)

// Prometheus does not record why a process restarted. A restart at this fraction
// of a hard limit counts as a crash.
const crashUtilization = 0.9

var (
	// A series of one of these columns is an instance.
	instanceColumns = []string{"memory_bytes", "heap_bytes", "threads", "fds"}
	hardLimits      = map[string]string{"memory_bytes": "memory_limit_bytes", "threads": "threads_limit", "fds": "fds_limit"}
)

type series struct {
	column string
	labels model.Metric
	points []model.SamplePair
	// scrapeTimes has, for each step, the Unix time of the sample that its point repeats. It may be empty.
	scrapeTimes []model.SamplePair
}

// findValue returns the value of the point at step, or NaN if it is missing or infinite.
func findValue(points []model.SamplePair, step model.Time) float64 {
	index, found := slices.BinarySearchFunc(points, step,
		func(p model.SamplePair, step model.Time) int { return cmp.Compare(p.Timestamp, step) })
	if !found || math.IsInf(float64(points[index].Value), 0) {
		return math.NaN()
	}
	return float64(points[index].Value)
}

// covers reports whether the series has no label that the instance lacks, as a pool's total or a constant has none.
func (s series) covers(inst instance) bool {
	for name, value := range s.labels {
		if inst.labels[name] != value {
			return false
		}
	}
	return true
}

type instance struct {
	labels  model.Metric
	columns map[string]series
}

func (i instance) name() string {
	name := cmp.Or(i.labels["pod"], i.labels[model.InstanceLabel])
	if container := i.labels["container"]; container != "" {
		name += "/" + container
	}
	return cmp.Or(string(name), i.labels.String())
}

// joinSeries finds the instances, and gives each the series that cover it. A given query must cover one.
func joinSeries(all []series, given map[string]string) (instances []instance, err error) {
	slices.SortStableFunc(all, func(a, b series) int { return len(b.labels) - len(a.labels) })
	// An index by label keeps the join linear in the number of series.
	type label struct {
		name  model.LabelName
		value model.LabelValue
	}
	byLabel := map[label][]instance{}
	findCandidates := func(s series) []instance {
		candidates := instances
		for name, value := range s.labels {
			if matching := byLabel[label{name, value}]; len(matching) < len(candidates) {
				candidates = matching
			}
		}
		return candidates
	}
	for _, s := range all {
		if slices.Contains(instanceColumns, s.column) && !slices.ContainsFunc(findCandidates(s), s.covers) {
			inst := instance{s.labels, map[string]series{}}
			instances = append(instances, inst)
			for name, value := range s.labels {
				byLabel[label{name, value}] = append(byLabel[label{name, value}], inst)
			}
		}
	}
	for _, s := range all {
		used := false
		for _, inst := range findCandidates(s) {
			if s.covers(inst) {
				used = true
				if inst.columns[s.column].points == nil {
					inst.columns[s.column] = s
				}
			}
		}
		if !used && given[s.column] != "" && len(instances) > 0 {
			return nil, fmt.Errorf("the %s series %s matches no instance, such as %s: sum it by (instance)", s.column,
				s.labels, instances[0].labels)
		}
	}
	return instances, nil
}

// row has a value for each column, or NaN.
type row struct {
	// scrapeTime is when it was scraped, and lastStep the last step of the range that returned it.
	scrapeTime, lastStep model.Time
	values               []float64
}

type run struct {
	instance string
	rows     []row
	ending   fleet.Ending
}

// buildRows returns a row for each scrape of the instance that the range returned. Prometheus repeats a sample
// for up to 5 minutes after a series with its own timestamps has ended, as cAdvisor's do.
func (i instance) buildRows(columns []string) (rows []row) {
	scrapeTimeByStep := map[model.Time]model.Time{}
	for _, column := range slices.Backward(instanceColumns) { // the first column takes precedence
		for _, point := range i.columns[column].points {
			scrapeTimeByStep[point.Timestamp] = point.Timestamp
			if seconds := findValue(i.columns[column].scrapeTimes, point.Timestamp); !math.IsNaN(seconds) {
				scrapeTimeByStep[point.Timestamp] = model.Time(math.Round(1000 * seconds))
			}
		}
	}
	for _, step := range slices.Sorted(maps.Keys(scrapeTimeByStep)) {
		r := row{scrapeTime: scrapeTimeByStep[step], lastStep: step}
		if last := len(rows) - 1; last >= 0 && r.scrapeTime <= rows[last].scrapeTime {
			rows[last].lastStep = step
			continue
		}
		for _, column := range columns {
			r.values = append(r.values, findValue(i.columns[column].points, step))
		}
		rows = append(rows, r)
	}
	return rows
}

// splitRuns splits the instance's rows where its start time changes by more than a clock adjustment could.
func (i instance) splitRuns(columns []string) (runs []run) {
	const maxClockSkewSeconds = 2
	current, started := run{instance: i.name()}, math.NaN()
	for _, r := range i.buildRows(columns) {
		start := r.value(columns, StartColumn)
		if math.Abs(start-started) > maxClockSkewSeconds {
			runs, current = append(runs, current), run{instance: i.name()}
		}
		current.rows = append(current.rows, r)
		if !math.IsNaN(start) {
			started = start
		}
	}
	return append(runs, current)
}

func (r row) value(columns []string, column string) float64 {
	if c := slices.Index(columns, column); c >= 0 {
		return r.values[c]
	}
	return math.NaN()
}

func (r row) isNearLimit(columns []string) bool {
	for used, limit := range hardLimits {
		if r.value(columns, used) >= crashUtilization*r.value(columns, limit) {
			return true
		}
	}
	return false
}

// writeRuns writes the runs in the order in which they ended, which is how a controller would learn from them.
func writeRuns(w io.Writer, instances []instance) error {
	present := map[string]bool{}
	for _, inst := range instances {
		for column := range inst.columns {
			present[column] = true
		}
	}
	columns := slices.Sorted(maps.Keys(present))
	var runs []run
	for _, inst := range instances {
		runs = append(runs, inst.splitRuns(columns)...)
	}
	runs = slices.DeleteFunc(runs, func(r run) bool { return len(r.rows) == 0 })
	last := func(r run) row { return r.rows[len(r.rows)-1] }
	slices.SortFunc(runs, func(a, b run) int {
		return cmp.Or(cmp.Compare(last(a).scrapeTime, last(b).scrapeTime), strings.Compare(a.instance, b.instance))
	})
	out, runCounts := csv.NewWriter(w), map[string]int{}
	written := slices.DeleteFunc(slices.Clone(columns), func(column string) bool { return column == StartColumn })
	_ = out.Write(slices.Concat([]string{"run", "time"}, written, []string{"event"})) // the writer keeps its first error
	var finalStep model.Time
	for _, r := range runs {
		finalStep = max(finalStep, last(r).lastStep)
	}
	for _, r := range runs {
		if last(r).lastStep < finalStep && last(r).isNearLimit(columns) {
			r.ending = fleet.Crashed
		}
		runCounts[r.instance]++
		r.write(out, fmt.Sprintf("%s#%d", r.instance, runCounts[r.instance]), columns)
	}
	out.Flush()
	return out.Error()
}

func (r run) write(out *csv.Writer, label string, columns []string) {
	for i, row := range r.rows {
		cells := []string{recording.Text(label), row.scrapeTime.Time().UTC().Format(time.RFC3339Nano)}
		for c, value := range row.values {
			switch {
			case columns[c] == StartColumn:
			case math.IsNaN(value):
				cells = append(cells, "")
			default:
				cells = append(cells, strconv.FormatFloat(value, 'f', -1, 64))
			}
		}
		event := fleet.Censored
		if i == len(r.rows)-1 {
			event = r.ending
		}
		_ = out.Write(append(cells, string(event)))
	}
}
