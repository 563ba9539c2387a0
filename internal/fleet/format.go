package fleet

import (
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
)

// Format writes an amount of the resource for people.
func (r Resource) Format(amount float64) string {
	switch {
	case r.IsBytes():
		return humanize.IBytes(uint64(max(amount, 0)))
	case r == Latency:
		return humanize.FtoaWithDigits(amount, 1) + " ms"
	default:
		return humanize.FtoaWithDigits(amount, 1)
	}
}

// FormatSmall is Format for an amount that may be a tiny fraction, such as a leak per request.
func (r Resource) FormatSmall(amount float64) string {
	if amount >= 10 {
		return r.Format(amount)
	}
	number := strconv.FormatFloat(amount, 'g', 2, 64)
	switch {
	case r.IsBytes():
		return number + " B"
	case r == Latency:
		return number + " ms"
	}
	return number
}

// FormatDuration writes a duration for people, in at most two units.
func FormatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < 100*time.Millisecond:
		return d.Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	}
	switch d = d.Round(time.Second); {
	case d < time.Hour:
		return d.String()
	case d < day:
		return fmt.Sprintf("%dh%02dm", int(d/time.Hour), int(d%time.Hour/time.Minute))
	default:
		return fmt.Sprintf("%dd%dh", int(d/day), int(d%day/time.Hour))
	}
}
