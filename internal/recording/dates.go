package recording

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"
)

// dateOrder is a family of layouts that have the same order of day and month.
type dateOrder []string

var (
	timeLayouts = []string{"15:04:05", "15:04", "3:04:05 PM", "3:04 PM", "3:04:05PM", "3:04PM"}
	// UTC and GMT are the only zone names with an unambiguous offset.
	zoneLayouts = []string{"Z07:00", "", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", " GMT", " -0700 MST"}

	dateOrders = []dateOrder{
		append(
			buildLayouts("2006-1-2", "2006/1/2", "2006.1.2", "2.1.2006", "2.1.06", "2 Jan 2006", "2-Jan-2006",
				"2-Jan-06", "2 January 2006", "Jan 2 2006", "January 2 2006"),
			"Jan 2 15:04:05 2006", "Jan 2 15:04:05 UTC 2006", "2/Jan/2006:15:04:05 -0700", "20060102T150405Z0700",
			"20060102T150405", "20060102150405"),
		buildLayouts("2/1/2006", "2/1/06", "2-1-2006"),
		buildLayouts("1/2/2006", "1/2/06", "1-2-2006"),
	}

	// As Unix milliseconds, a compactDate would be past the year 2600.
	compactDate = regexp.MustCompile(`^20\d{12}$`)
	timeOfDay   = regexp.MustCompile(`^\d\d?:\d\d`)
	// dateNoisePattern is a leading weekday, or a separator between the parts of a date.
	dateNoisePattern = regexp.MustCompile(`^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? |, | @ `)
)

func buildLayouts(dates ...string) (order dateOrder) {
	for _, date := range dates {
		for _, clock := range timeLayouts {
			for _, zone := range zoneLayouts {
				order = append(order, date+"T"+clock+zone, date+" "+clock+zone)
			}
		}
		order = append(order, date)
	}
	return order
}

// parseDates returns, with an error, the times before the invalid cell.
func parseDates(cells *byteStrings) (timeline, error) {
	orders := dateOrders
	undated := timeOfDay.Match(cells.at(0))
	if undated {
		orders = []dateOrder{timeLayouts}
	}
	var best timeline
	for _, order := range orders {
		times := order.parse(cells)
		// Readings that differ only in the day on which the column begins are equivalent.
		if times.len() == cells.len() && best.len() == cells.len() && !slices.Equal(times.offsets, best.offsets) {
			return timeline{}, errors.New("could have the day or the month first: write dates as 2006-01-02 15:04:05")
		}
		if times.len() > best.len() {
			best = times
		}
	}
	switch {
	case best.len() < cells.len():
		return best, errors.New("is not understood: give every time in seconds, or every time like 2006-01-02T15:04:05Z")
	case undated && best.span() > 12*time.Hour:
		return timeline{}, errors.New("has no date, and the file may pass midnight: add a date column")
	}
	return best, nil
}

// parse stops at the first cell that fits no layout. A time with no zone is in UTC.
func (o dateOrder) parse(cells *byteStrings) timeline {
	var times timeline
	recent := slices.Clone(o)
	for i := range cells.len() {
		cell := strings.TrimSpace(dateNoisePattern.ReplaceAllString(strings.ToUpper(homoglyphReplacer.Replace(string(cells.at(i)))), " "))
		matchIndex := slices.IndexFunc(recent, func(layout string) bool {
			t, err := time.Parse(layout, cell)
			if err == nil {
				times.add(t.UTC())
			}
			return err == nil
		})
		if matchIndex < 0 {
			break
		}
		layout := recent[matchIndex]
		copy(recent[1:], recent[:matchIndex])
		recent[0] = layout
	}
	return times
}
