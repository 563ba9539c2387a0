package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"panacea/controller/api"
	"panacea/internal/fleet"
)

func formatPoolSummary(pool api.PoolStatus, now time.Time) []string {
	head := "Pool " + pool.Name
	if pool.Listen != "" {
		head += " on " + pool.Listen
	}
	traffic := fmt.Sprintf("%.0f req/s, errors %s", pool.RequestsPerSecond, formatErrorRate(pool.ErrorRate))
	if pool.Worker {
		traffic = "workers"
	}
	lines := []string{fmt.Sprintf("%s (%s): %d of %d serving, %s, lead %s, rejuvenations %d, crashes %d",
		head, pool.Mode, pool.Serving, pool.Desired, traffic, formatSeconds(pool.LeadSeconds), pool.Rejuvenations, pool.Crashes)}
	if pool.Hold != nil {
		lines = append(lines, "  "+formatPause("on hold", pool.Hold, now))
	}
	if pool.Backoff != nil {
		lines = append(lines, "  "+formatPause("backing off", pool.Backoff, now))
	}
	if !pool.OverriddenUntil.IsZero() {
		lines = append(lines, "  "+formatPause("scaled by an operator", &api.Pause{Until: pool.OverriddenUntil}, now))
	}
	for _, problem := range pool.Problems {
		lines = append(lines, "  problem: "+problem)
	}
	return lines
}

func formatPause(what string, pause *api.Pause, now time.Time) string {
	text := what + " for " + fleet.FormatDuration(pause.Until.Sub(now))
	if pause.Reason != "" {
		text += ": " + pause.Reason
	}
	return text
}

func formatHealthAgeRate(inst api.InstanceStatus, now time.Time) (health, age, rate string) {
	health, age, rate = "-", "-", "-"
	if !inst.StartedAt.IsZero() {
		health, age = string(inst.Health), fleet.FormatDuration(now.Sub(inst.StartedAt).Round(time.Second))
	}
	if inst.Use != nil && inst.Address != "" {
		rate = strconv.FormatFloat(inst.RequestsPerSecond, 'f', 0, 64)
	}
	return health, age, rate
}

func formatInstanceNote(inst api.InstanceStatus, now time.Time) string {
	var notes []string
	if !inst.Reporting {
		notes = append(notes, "agent is not reporting")
	}
	switch r := inst.Request; {
	case r == nil:
	case r.Waiting != "":
		notes = append(notes, fmt.Sprintf("due (%s): %s", r.Cause, r.Waiting))
	case isCordoned(inst) && inst.Drained:
		notes = append(notes, "drained until released")
	case inst.State == fleet.Active:
		notes = append(notes, fmt.Sprintf("switching over (%s)", r.Cause))
	default:
		notes = append(notes, fmt.Sprintf("%d in flight (%s)", inst.InFlight, r.Cause))
	}
	if inst.Hold != nil {
		notes = append(notes, formatPause("on hold", inst.Hold, now))
	}
	if inst.Failure != "" {
		notes = append(notes, inst.Failure)
	}
	if inst.HealthCheckError != "" {
		notes = append(notes, "health check: "+inst.HealthCheckError)
	}
	if inst.Problem != "" {
		notes = append(notes, inst.Problem)
	}
	return strings.Join(notes, "; ")
}

// formatErrorRate never rounds a rate above zero to 0%.
func formatErrorRate(rate fleet.Reading) string {
	switch percent := 100 * rate.Value; {
	case !rate.Known:
		return "-"
	case percent > 0 && percent < 1:
		return fmt.Sprintf("%.1f%%", max(percent, 0.1))
	default:
		return fmt.Sprintf("%.0f%%", percent)
	}
}

func formatReading(resource fleet.Resource, reading fleet.Reading) string {
	if !reading.Known {
		return "-"
	}
	return resource.Format(reading.Value)
}

func formatUsage(resource fleet.Resource, use fleet.Use) string {
	if !use.Used.Known || !use.Limit.Known {
		return formatReading(resource, use.Used)
	}
	return formatReading(resource, use.Used) + " of " + formatReading(resource, use.Limit)
}

func formatRemaining(r *api.Remaining) string {
	if r == nil {
		return "-"
	}
	return fmt.Sprintf("%s (at least %s; %s)", formatSeconds(r.Seconds), formatSeconds(r.LowerSeconds), r.Cause)
}

func formatSeconds(s float64) string {
	return fleet.FormatDuration(time.Duration(s * float64(time.Second)))
}

func formatLocalTime(t time.Time) string { return t.Local().Format(time.DateTime) }
