package training

import "slices"

// An indicator is one view of a signal, chosen so that it changes monotonically as a run ages.
const (
	peakView   = iota // the highest so far
	smoothView        // the recent mean
	floorView         // the recent minimum, which excludes uncollected garbage
	viewCount
)

// ViewNames names the values of Gauge.View.
var ViewNames = [viewCount]string{"peak", "mean", "floor"}

// A runHistory keeps between maxCheckpoints/2 and maxCheckpoints checkpoints, evenly spaced over the run.
const maxCheckpoints = 48

// checkpoint is the state of a run at one moment.
type checkpoint struct {
	seconds, requests float64
	indicators        []float64 // views for each signal
}

// runHistory summarizes a whole run in bounded memory. Its only time scale is the run's age.
type runHistory struct {
	now          checkpoint
	startSeconds float64
	spacing      float64
	checkpoints  []checkpoint
	// minimums holds each signal's minimum since the last checkpoint, and in the three intervals before it.
	minimums [4][]float64
}

// spans are the shares of its age over which a run's growth rate is measured.
var spans = [...]float64{0.9, 0.5, 0.2, 0.06}

// historySnapshot is the current state, and the checkpoint at the start of each span.
type historySnapshot struct {
	now        checkpoint
	spanStarts [len(spans)]checkpoint
}

func (t *runHistory) add(now, load float64, values []float64) {
	// The history of a standby restarts at its first request.
	if t.checkpoints == nil || t.now.requests == 0 && load > 0 && len(t.checkpoints) > 1 {
		t.reset(now, values)
		return
	}
	gap := now - t.startSeconds - t.now.seconds
	t.now.seconds += gap
	t.now.requests += gap * load
	blend := min(20*gap/t.now.seconds, 1) // the mean is of about the last twentieth
	for i, value := range values {
		g := t.now.indicators[i*viewCount:]
		t.minimums[0][i] = min(t.minimums[0][i], value)
		g[peakView] = max(g[peakView], value)
		g[smoothView] += blend * (value - g[smoothView])
		g[floorView] = min(t.minimums[0][i], t.minimums[1][i], t.minimums[2][i], t.minimums[3][i])
	}
	if t.now.seconds-t.checkpoints[len(t.checkpoints)-1].seconds >= t.spacing {
		t.addCheckpoint(values)
	}
}

func (t *runHistory) reset(now float64, values []float64) {
	*t = runHistory{startSeconds: now}
	for _, value := range values {
		t.now.indicators = append(t.now.indicators, slices.Repeat([]float64{value}, viewCount)...)
	}
	for i := range t.minimums {
		t.minimums[i] = slices.Clone(values)
	}
	t.addCheckpoint(values)
}

func (t *runHistory) addCheckpoint(values []float64) {
	t.minimums = [4][]float64{append(t.minimums[3][:0], values...), t.minimums[0], t.minimums[1], t.minimums[2]}
	t.checkpoints = append(t.checkpoints, t.now.clone())
	if len(t.checkpoints) > maxCheckpoints {
		for i := range maxCheckpoints/2 + 1 {
			t.checkpoints[i] = t.checkpoints[2*i]
		}
		t.checkpoints, t.spacing = t.checkpoints[:maxCheckpoints/2+1], t.now.seconds/(maxCheckpoints/2)
	}
}

func (m checkpoint) clone() checkpoint {
	m.indicators = slices.Clone(m.indicators)
	return m
}

// snapshot shares the current indicator values with t until the next add. Checkpoints are immutable.
func (t *runHistory) snapshot() historySnapshot {
	p, at := historySnapshot{now: t.now}, 0
	for i, span := range spans {
		for at+1 < len(t.checkpoints) && t.checkpoints[at+1].seconds <= (1-span)*t.now.seconds {
			at++
		}
		p.spanStarts[i] = t.checkpoints[at]
	}
	return p
}

// meanLoad is the mean of requests a second over a span, or zero.
func (p *historySnapshot) meanLoad(span int) float64 {
	if elapsed := p.now.seconds - p.spanStarts[span].seconds; elapsed > 0 {
		return (p.now.requests - p.spanStarts[span].requests) / elapsed
	}
	return 0
}
