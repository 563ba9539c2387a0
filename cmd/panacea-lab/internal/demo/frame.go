package demo

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"panacea/controller/api"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

// ANSI styles, which a screen strips when color is disabled.
const (
	bold, dim                = "\x1b[1m", "\x1b[2m"
	red, green, yellow, cyan = "\x1b[31m", "\x1b[32m", "\x1b[33m", "\x1b[36m"
	reset                    = "\x1b[0m"
)

const (
	gaugeWidth        = 16
	timelineWidth     = 60
	visibleEventCount = 5
)

// A frame is a snapshot of the demo's state.
type frame struct {
	startedAt                        time.Time
	elapsed, duration                time.Duration
	resource                         fleet.Resource
	pool                             api.PoolStatus
	protected, failover, unprotected variantStats
	// eventLines has a line for each displayed event; rejuvenationSeconds has the offset of each rejuvenation.
	eventLines          []string
	rejuvenationSeconds []int
}

type variantStats struct {
	lab.Result
	crashes  uint64
	failures []int
}

var eventStyles = map[fleet.EventKind]string{
	fleet.EventDue: yellow, fleet.EventActivated: cyan, fleet.EventDraining: cyan, fleet.EventRestarting: cyan,
	fleet.EventRejuvenated: green, fleet.EventCrashed: red, fleet.EventBackoff: red,
}

func (f *frame) addEvents(events []fleet.Event) {
	for _, event := range events {
		at := event.Time.Sub(f.startedAt)
		if style, isDisplayed := eventStyles[event.Kind]; isDisplayed && at >= 0 {
			f.eventLines = append(f.eventLines,
				fmt.Sprintf("  %s%s%s %s %s%-11s%s %s", dim, formatElapsed(at), reset, event.Instance, style,
					event.Kind, reset, summarizeEvent(event)))
		}
		if event.Kind == fleet.EventRejuvenated {
			f.rejuvenationSeconds = append(f.rejuvenationSeconds, int(at.Seconds()))
		}
	}
}

var currentUsagePattern = regexp.MustCompile(`, now [^,]*, `)

// summarizeEvent drops what an event repeats from the gauge or the event before it, so that it fits on a line.
func summarizeEvent(event fleet.Event) string {
	message := event.Message
	switch event.Kind {
	case fleet.EventDue:
		message, _, _ = strings.Cut(currentUsagePattern.ReplaceAllString(message, " "), " (")
	case fleet.EventDraining:
		message = "gets no new requests, and completes those in flight"
	case fleet.EventRejuvenated:
		message, _, _ = strings.Cut(message, ": ")
	}
	return message
}

func formatElapsed(d time.Duration) string {
	return fmt.Sprintf("%d:%02d", int(d.Minutes()), int(d.Seconds())%60)
}

func (f frame) renderLines() []string {
	heading := func(name string, g variantStats) string {
		return fmt.Sprintf("%s%-15s%s%s", bold, name, reset, g.formatCounts())
	}
	lines := []string{
		heading("With Panacea", f.protected) + fmt.Sprintf(", %s%d rejuvenated ●%s", cyan, f.pool.Rejuvenations, reset),
		f.renderTimeline(f.protected, f.rejuvenationSeconds),
	}
	for _, instance := range f.pool.Instances {
		lines = append(lines, f.renderInstance(instance))
	}
	recent := make([]string, visibleEventCount)
	copy(recent, f.eventLines[max(0, len(f.eventLines)-visibleEventCount):])
	return slices.Concat(lines, []string{""}, recent, []string{
		"", heading("Failover only", f.failover) + dim + "  (a standby, but no forecast)" + reset,
		f.renderTimeline(f.failover, nil),
		"", heading("Left to crash", f.unprotected) + dim + "  (restarted immediately)" + reset,
		f.renderTimeline(f.unprotected, nil),
	})
}

func (g variantStats) formatCounts() string {
	style := green
	if g.Failed > 0 || g.crashes > 0 {
		style = red
	}
	return fmt.Sprintf("%s sent, %s%s failed, %d crashed%s", humanize.Comma(int64(g.Sent)), style,
		humanize.Comma(int64(g.Failed)), g.crashes, reset)
}

// renderTimeline marks the times of failed requests and of rejuvenations.
func (f frame) renderTimeline(g variantStats, rejuvenationSeconds []int) string {
	column := func(second int) int {
		return min(int(float64(second*timelineWidth)/f.duration.Seconds()), timelineWidth-1)
	}
	cells := slices.Repeat([]string{dim + "·"}, timelineWidth)
	for i := range int(timelineWidth * f.elapsed.Seconds() / f.duration.Seconds()) {
		cells[i] = green + "━"
	}
	for _, second := range rejuvenationSeconds {
		cells[column(second)] = cyan + "●"
	}
	for second, failed := range g.failures {
		if failed > 0 {
			cells[column(second)] = red + "X"
		}
	}
	return "  " + strings.Join(cells, reset) + reset + " " + formatElapsed(f.elapsed)
}

var stateStyles = map[fleet.State]string{fleet.Active: green, fleet.Standby: dim, fleet.Draining: yellow,
	fleet.Rejuvenating: cyan, fleet.Starting: cyan}

func (f frame) renderInstance(i api.InstanceStatus) string {
	line := fmt.Sprintf("  %s %s%-12s%s ", i.ID, stateStyles[i.State], i.State, reset)
	use := i.Use[f.resource]
	if !use.Used.Known || use.Limit.Value <= 0 {
		return line + dim + strings.Repeat("░", gaugeWidth) + reset
	}
	style, forecast := green, ""
	if left := i.Remaining; left != nil && i.State == fleet.Active {
		if left.LowerSeconds < 2*f.pool.LeadSeconds {
			style = yellow
		}
		forecast = fmt.Sprintf("%sfails in %s%s", bold+style,
			fleet.FormatDuration(time.Duration(left.Seconds+0.5)*time.Second), reset)
	}
	full := min(int(gaugeWidth*use.Used.Value/use.Limit.Value+0.5), gaugeWidth)
	return line + fmt.Sprintf("%s%s%s%s%s %8s of %s  %s", style, strings.Repeat("█", full), reset+dim,
		strings.Repeat("░", gaugeWidth-full), reset,
		f.resource.Format(use.Used.Value), f.resource.Format(use.Limit.Value), forecast)
}

func (f frame) renderSummary() []string {
	const layout = "%-16s %14s %15s %15s"
	row := func(name string, cell func(variantStats) string) string {
		return fmt.Sprintf(layout, name, cell(f.protected), cell(f.failover), cell(f.unprotected))
	}
	lines := []string{
		"",
		bold + fmt.Sprintf(layout, "", "with Panacea", "failover only", "left to crash") + reset,
		row("requests sent", func(g variantStats) string { return humanize.Comma(int64(g.Sent)) }),
		bold + row("requests failed", func(g variantStats) string { return humanize.Comma(int64(g.Failed)) }) + reset,
		bold + row("crashes", func(g variantStats) string { return fmt.Sprint(g.crashes) }) + reset,
		fmt.Sprintf(layout, "rejuvenations", fmt.Sprint(f.pool.Rejuvenations), "0", "0"),
	}
	if f.resource == fleet.Latency {
		lines = append(lines, row("p99 latency", func(g variantStats) string { return fmt.Sprint(g.P99.Milliseconds(), " ms") }))
	}
	return lines
}
