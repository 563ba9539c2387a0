package demand

import (
	"math"
	"time"
)

// Periods, in minutes.
const (
	hour            = 60
	day             = 24 * hour
	week            = 7 * day
	retainedMinutes = week + day
)

const (
	seasonalChangeCount = 5
	seasonalErrorCount  = 3
)

// history holds the last eight days of load, by minute.
type history struct {
	// Minutes ends with the minute Last, counted from the Unix epoch.
	Minutes []minute `json:"minutes"`
	Last    int64    `json:"last"`
	cached  *seasonality
}

type minute struct {
	Steps int     `json:"n,omitempty"`
	Level float32 `json:"l,omitempty"`
	// Underestimate is the maximum by which the load exceeded the forecasts made in this minute.
	Underestimate float32 `json:"s,omitempty"`
}

// seasonality holds the features derived from the same time in earlier hours, days and weeks.
type seasonality struct {
	changes        [seasonalChangeCount]float64
	underestimates [seasonalErrorCount]float64
}

func (h *history) recordLevel(now time.Time, level float64) {
	at := now.Unix() / 60
	if at != h.Last || len(h.Minutes) == 0 {
		if gap := at - h.Last; gap >= retainedMinutes || gap <= -int64(len(h.Minutes)) {
			h.Minutes = make([]minute, 1)
		} else if gap < 0 { // the clock was set back
			h.Minutes = h.Minutes[:len(h.Minutes)+int(gap)]
		} else {
			h.Minutes = append(h.Minutes, make([]minute, gap)...)
		}
		h.Minutes, h.Last, h.cached = h.Minutes[max(len(h.Minutes)-retainedMinutes, 0):], at, nil
	}
	m := &h.Minutes[len(h.Minutes)-1]
	m.Steps++
	m.Level += (float32(level) - m.Level) / float32(m.Steps)
}

func (h *history) recordResidual(at time.Time, residual float64) {
	if i := len(h.Minutes) - 1 - int(h.Last-at.Unix()/60); i >= 0 && i < len(h.Minutes) {
		h.Minutes[i].Underestimate = max(h.Minutes[i].Underestimate, float32(residual))
	}
}

// sliceMinutes returns the minutes from one offset to another, both included, counted from now.
func (h *history) sliceMinutes(from, to int) []minute {
	now := len(h.Minutes) - 1
	if now+from < 0 || to >= 0 {
		return nil
	}
	return h.Minutes[now+from : now+to+1]
}

func computeMeanLevel(minutes []minute) (mean float64, known bool) {
	for _, m := range minutes {
		if m.Steps == 0 {
			return 0, false
		}
		mean += float64(m.Level) / float64(len(minutes))
	}
	return mean, len(minutes) > 0
}

// computeMeanChange returns the mean change in level over ahead minutes, at this time in the last periods
// periods. Each level is averaged over 2*smoothing+1 minutes.
func (h *history) computeMeanChange(period, periods, ahead, smoothing int) float64 {
	var sum, count float64
	for offset := -period; offset >= -period*periods; offset -= period {
		before, ok := computeMeanLevel(h.sliceMinutes(offset-2*smoothing, offset))
		after, okAfter := computeMeanLevel(h.sliceMinutes(offset+ahead, offset+ahead+2*smoothing))
		if ok && okAfter {
			sum, count = sum+after-before, count+1
		}
	}
	return sum / (count + 1)
}

// computeMeanUnderestimate returns the mean, over the last periods periods, of the maximum Underestimate
// within smoothing minutes of this time.
func (h *history) computeMeanUnderestimate(period, periods, smoothing int) float64 {
	var sum, count float64
	for offset := -period; offset >= -period*periods; offset -= period {
		var worst float32
		minutes := h.sliceMinutes(offset-smoothing, offset+smoothing)
		for _, m := range minutes {
			worst = max(worst, m.Underestimate)
		}
		sum, count = sum+float64(worst), count+float64(min(len(minutes), 1))
	}
	return sum / max(count, 1)
}

func (h *history) computeSeasonality(ahead time.Duration) *seasonality {
	if h.cached == nil {
		minutes := int(math.Ceil(ahead.Minutes()))
		h.cached = &seasonality{
			changes: [...]float64{
				h.computeMeanChange(hour, 48, minutes, 0),
				h.computeMeanChange(day, 7, minutes, 0),
				h.computeMeanChange(day, 7, minutes, 3), h.computeMeanChange(day, 7, minutes, 20),
				h.computeMeanChange(week, 1, minutes, 3),
			},
			underestimates: [...]float64{
				h.computeMeanUnderestimate(hour, 48, 0),
				h.computeMeanUnderestimate(day, 7, 2), h.computeMeanUnderestimate(day, 7, 12),
			},
		}
	}
	return h.cached
}
