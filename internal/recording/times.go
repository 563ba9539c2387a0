package recording

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// maxSpan keeps the difference of any two times within a time.Duration.
const maxSpan = 100 * 365 * 24 * time.Hour

// A timeline is a list of times, each in 8 bytes. Offsets beyond maxSpan are clamped just past it.
type timeline struct {
	origin  time.Time
	offsets []time.Duration
}

func newTimeline(capacity int) timeline { return timeline{offsets: make([]time.Duration, 0, capacity)} }

func (l *timeline) add(t time.Time) {
	if l.len() == 0 {
		l.origin = t
	}
	l.offsets = append(l.offsets, min(max(t.Sub(l.origin), -maxSpan-1), maxSpan+1))
}

func (l *timeline) len() int { return len(l.offsets) }

func (l *timeline) at(index int) time.Time { return l.origin.Add(l.offsets[index]) }

func (l *timeline) span() time.Duration { return slices.Max(l.offsets) - slices.Min(l.offsets) }

// parseTimes reads a whole column, since one cell seldom shows whether the day or the month is first.
func parseTimes(cells *byteStrings, lines []int32, n notation) (timeline, error) {
	parse, first := parseDates, string(cells.at(0))
	if _, err := n.parse(first, secondUnits); !errors.Is(err, errNotNumber) && !compactDate.MatchString(first) {
		parse = n.parseSeconds
	}
	times, err := parse(cells)
	if err != nil {
		return timeline{}, fmt.Errorf("line %d: time %.80q %w", lines[times.len()], cells.at(times.len()), err)
	}
	if times.span() > maxSpan {
		return timeline{}, errors.New("the times span more than 100 years: give them all in seconds")
	}
	return times, nil
}

var secondUnits = units{"s": 1}

// parseSeconds returns, with an error, the times before the invalid cell.
func (n notation) parseSeconds(cells *byteStrings) (timeline, error) {
	times := newTimeline(cells.len())
	minSeconds, maxSeconds, perSecond := math.Inf(1), math.Inf(-1), 1.0
	for i := range cells.len() {
		reading, err := n.parse(string(cells.at(i)), secondUnits)
		if err != nil {
			return times, err
		}
		if !reading.Known {
			return times, errors.New("is missing: every row needs a time")
		}
		// As seconds, 1e11 is in the year 5138, so it is Unix time in a finer unit.
		for i == 0 && reading.Value/perSecond >= 1e11 {
			perSecond *= 1000
		}
		seconds := reading.Value / perSecond
		if math.Abs(seconds) >= 1e11 {
			return times, errors.New("is out of range")
		}
		minSeconds, maxSeconds = min(minSeconds, seconds), max(maxSeconds, seconds)
		whole, part := math.Modf(seconds)
		times.add(time.Unix(int64(whole), int64(math.Round(part*1e6))*1000).UTC())
	}
	const year2000, year2100 = 36526, 73051
	if minSeconds > year2000 && maxSeconds < year2100 && maxSeconds > minSeconds &&
		(maxSeconds-minSeconds)/float64(cells.len()-1) < 0.05 {
		return timeline{}, errors.New("looks like a spreadsheet's count of days: format the column as a date and time, or give seconds")
	}
	return times, nil
}
