package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"panacea/controller/api"
	"panacea/internal/fleet"
)

const (
	topEventCount = 8
	// Below wideLayoutWidth columns, the table shows only the aging columns.
	wideLayoutWidth = 130
	usageBarWidth   = 8
)

// A style is a terminal's SGR parameter.
type style string

const (
	unstyled style = ""
	bold     style = "1"
	faint    style = "2"
	inverse  style = "7"
	red      style = "31"
	yellow   style = "33"
	alarm    style = "1;37;41"
)

type styledLine struct {
	text  string
	style style
}

// topData is the controller's last response. If err is set, it is stale.
type topData struct {
	status api.Status
	events []fleet.Event
	err    error
}

// topView lays out `top`, with no IO.
type topView struct {
	topData
	useColor, sortByName bool
	// scrollOffset is the index of the first visible instance; pageSize is the number of visible rows.
	scrollOffset, pageSize int
}

func (v *topView) handleKey(key string) (quit bool) {
	switch key {
	case "q", "\x03", "\x04":
		return true
	case "j", "\x1b[B", "\x1bOB":
		v.scrollOffset++
	case "k", "\x1b[A", "\x1bOA":
		v.scrollOffset--
	case " ", "\x1b[6~":
		v.scrollOffset += v.pageSize
	case "b", "\x1b[5~":
		v.scrollOffset -= v.pageSize
	case "g":
		v.scrollOffset = 0
	case "G":
		v.scrollOffset = math.MaxInt32
	case "s":
		v.sortByName, v.scrollOffset = !v.sortByName, 0
	}
	return false
}

// renderText returns the complete view as plain text.
func (v *topView) renderText() (lines []string) {
	gap := []styledLine{{}}
	for _, line := range slices.Concat(v.renderHeader(), v.renderPools(), gap,
		v.renderTable(v.sortInstances(), wideLayoutWidth), gap, v.renderEvents(topEventCount)) {
		lines = append(lines, strings.TrimRight(sanitizeText(line.text), " "))
	}
	return lines
}

// renderScreen returns exactly height lines, none longer than width.
func (v *topView) renderScreen(width, height int) []string {
	gap, pools, instances := []styledLine{{}}, v.renderPools(), v.sortInstances()
	if maxLines := max(height/4, 2); len(pools) > maxLines {
		pools = append(pools[:maxLines-1], styledLine{fmt.Sprintf("... and %d more lines about pools: name one, or see `panaceactl status`", len(pools)-maxLines+1), faint})
	}
	above, below := slices.Concat(v.renderHeader(), pools, gap), slices.Concat(gap, v.renderEvents(height/5))
	v.pageSize = max(height-len(above)-len(below)-2, 1)
	v.scrollOffset = max(min(v.scrollOffset, len(instances)-v.pageSize), 0)
	shown := instances[v.scrollOffset:min(v.scrollOffset+v.pageSize, len(instances))]
	lines := slices.Concat(above, v.renderTable(shown, width), below, make([]styledLine, height))[:height]
	order := map[bool]string{false: "urgency", true: "name"}[v.sortByName]
	lines[height-1] = styledLine{fmt.Sprintf("q quit  s sort  j/k scroll   %d-%d of %d, by %s",
		min(v.scrollOffset+1, len(shown)+v.scrollOffset), v.scrollOffset+len(shown), len(instances), order), faint}
	rendered := make([]string, height)
	for i, line := range lines {
		rendered[i] = fmt.Sprintf("%.*s", width, sanitizeText(line.text))
		if line.style == inverse || line.style == alarm {
			rendered[i] = fmt.Sprintf("%-*s", width, rendered[i])
		}
		if v.useColor && line.style != unstyled {
			rendered[i] = "\x1b[" + string(line.style) + "m" + rendered[i] + "\x1b[m"
		}
	}
	return rendered
}

func (v *topView) renderHeader() []styledLine {
	at := v.status.Time.Local().Format(time.TimeOnly)
	if v.err != nil {
		return []styledLine{{fmt.Sprintf("STALE since %s: %v", at, v.err), alarm}}
	}
	return []styledLine{{fmt.Sprintf("Site %s at %s", v.status.Site, at), bold}}
}

func (v *topView) renderPools() (lines []styledLine) {
	for _, pool := range v.status.Pools {
		lineStyle := unstyled
		if pool.Serving < pool.Desired || pool.ErrorRate.Value >= degradedErrorRate || len(pool.Problems) > 0 {
			lineStyle = red
		}
		pool.Listen = "" // omitted to shorten the line
		for _, text := range formatPoolSummary(pool, v.status.Time) {
			lines = append(lines, styledLine{text, lineStyle})
		}
		var notices strings.Builder
		printNotices(&notices, pool.Instances...)
		for text := range strings.Lines(notices.String()) {
			lines = append(lines, styledLine{strings.TrimSuffix(text, "\n"), yellow})
		}
	}
	return lines
}

func (v *topView) sortInstances() (all []*api.InstanceStatus) {
	for _, pool := range v.status.Pools {
		for i := range pool.Instances {
			all = append(all, &pool.Instances[i])
		}
	}
	slices.SortFunc(all, func(a, b *api.InstanceStatus) int {
		if v.sortByName {
			return strings.Compare(a.ID, b.ID)
		}
		return cmp.Or(slices.Index(stylesByUrgency, selectUrgencyStyle(a))-slices.Index(stylesByUrgency,
			selectUrgencyStyle(b)), cmp.Compare(getRemainingLowerBound(a), getRemainingLowerBound(b)), strings.Compare(a.ID, b.ID))
	})
	return all
}

var stylesByUrgency = []style{red, yellow, unstyled, faint}

func selectUrgencyStyle(inst *api.InstanceStatus) style {
	switch {
	case !inst.Reporting, inst.Failure != "", inst.Health == fleet.Unhealthy &&
		(inst.State == fleet.Active || inst.State == fleet.Standby):
		return red
	case inst.Request != nil, inst.State == fleet.Starting:
		return yellow
	case inst.State == fleet.Active:
		return unstyled
	}
	return faint
}

func getRemainingLowerBound(inst *api.InstanceStatus) float64 {
	if inst.Remaining == nil {
		return math.Inf(1)
	}
	return inst.Remaining.LowerSeconds
}

func (v *topView) renderTable(instances []*api.InstanceStatus, width int) []styledLine {
	// The titles are padded so that the column widths are stable when the values change.
	rows := [][]string{{"INSTANCE", "STATE       ", "USE                  ", "TIME LEFT", "AT LEAST", "HEALTH   ",
		"AGE   ", "REQ/S", "LATENCY ", "ERRORS", "NOTE"}}
	for _, inst := range instances {
		left, least := "-", "-"
		if r := inst.Remaining; r != nil {
			left, least = formatSeconds(r.Seconds), formatSeconds(r.LowerSeconds)
		}
		health, age, rate := formatHealthAgeRate(*inst, v.status.Time)
		note := formatInstanceNote(*inst, v.status.Time)
		if width < wideLayoutWidth && inst.Reporting && selectUrgencyStyle(inst) == red {
			note = strings.TrimSuffix(string(inst.Health)+"; "+note, "; ")
		}
		rows = append(rows, []string{inst.ID, string(inst.State), formatUsageBar(inst), left, least, health, age, rate,
			formatReading(fleet.Latency, inst.Use[fleet.Latency].Used), formatErrorRate(inst.ErrorRate), note})
	}
	if width < wideLayoutWidth {
		for i, row := range rows {
			rows[i] = slices.Delete(row, 5, 10)
		}
	}
	var text strings.Builder
	_ = printTable(&text, rows) // a Builder does not fail
	lines := []styledLine{}
	for i, row := range strings.Split(text.String(), "\n")[:len(rows)] {
		lines = append(lines, styledLine{row, inverse})
		if i > 0 {
			lines[i].style = selectUrgencyStyle(instances[i-1])
		}
	}
	return lines
}

// formatUsageBar shows the resource that is forecast to run out, or else the fullest kind of memory.
func formatUsageBar(inst *api.InstanceStatus) string {
	resource := findFullestMemory(inst.Use)
	if inst.Remaining != nil {
		resource = inst.Remaining.Cause
	}
	use := inst.Use[resource]
	if !use.Used.Known || use.Limit.Value <= 0 {
		return formatReading(resource, use.Used)
	}
	share := use.Used.Value / use.Limit.Value
	full := int(math.Round(usageBarWidth * max(min(share, 1), 0)))
	return fmt.Sprintf("%s%s %3.0f%% %s", strings.Repeat("█", full), strings.Repeat("░", usageBarWidth-full), 100*share, resource)
}

// renderEvents returns the last n events, newest first.
func (v *topView) renderEvents(n int) (lines []styledLine) {
	for _, event := range slices.Backward(v.events[max(len(v.events)-n, 0):]) {
		line := styledLine{text: formatEvent(event, time.TimeOnly)}
		if event.Warning {
			line.style = red
		}
		lines = append(lines, line)
	}
	return lines
}
