package training

import (
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor"
)

// observation is a learner's whole input at one sample.
type observation struct {
	untrained predictor.Forecast
	// features are the window's means and slopes. They are nil while a signal is missing.
	features []float64
	history  historySnapshot
}

// A signal keeps its last value for this many samples, and is missing after that.
const staleSamples = 64

// observer turns one run's samples into observations. Training and forecasting both go through it.
type observer struct {
	tracker       *predictor.Tracker
	response      *Response
	readers       []signalReader
	values        []float64
	missingCounts []int
	loadIndex     int
	started       bool
	start, last   time.Time
	window        window
	history       runHistory
	untrained     predictor.Forecast
	complete      bool
}

func newObserver(m *Model, prior predictor.Prior) *observer {
	o := &observer{
		tracker: predictor.NewTracker(prior), response: m.Response, window: window{seconds: m.Window.Seconds()},
		values: make([]float64, len(m.Signals)), missingCounts: slices.Repeat([]int{staleSamples}, len(m.Signals)),
		loadIndex: slices.Index(m.Signals, loadSignal),
	}
	for _, signal := range m.Signals {
		o.readers = append(o.readers, newSignalReader(signal))
	}
	return o
}

func (o *observer) observe(sample *fleet.Sample) {
	o.updateSignals(sample)
	o.untrained = o.tracker.Observe(*sample)
}

// updateSignals updates all but the untrained forecast, and may fill in the sample's latency.
func (o *observer) updateSignals(sample *fleet.Sample) {
	first := !o.started
	if first {
		o.started, o.start, o.last = true, sample.Time, sample.Time
	}
	gap := sample.Time.Sub(o.last).Seconds()
	o.response.fillLatency(sample, gap)
	if !first && gap < time.Millisecond.Seconds() {
		return
	}
	o.last, o.complete = sample.Time, len(o.readers) > 0
	for i, read := range o.readers {
		if reading := read(sample, gap); isUsable(reading) {
			o.values[i], o.missingCounts[i] = reading.Value, 0
			continue
		}
		o.missingCounts[i]++
		if o.missingCounts[i] >= staleSamples {
			o.complete = false
		}
	}
	if !o.complete {
		return
	}
	now, load := sample.Time.Sub(o.start).Seconds(), 0.0
	if o.loadIndex >= 0 {
		load = max(o.values[o.loadIndex], 0)
	}
	o.window.add(now, o.values)
	o.history.add(now, load, o.values)
}

// buildObservation stores the features in buffer. The result is valid until the next sample.
func (o *observer) buildObservation(buffer []float64) observation {
	if !o.complete {
		return observation{untrained: o.untrained}
	}
	return observation{untrained: o.untrained, features: o.window.appendFeatures(buffer[:0]), history: o.history.snapshot()}
}
