package perf

import (
	"math"
	"slices"
	"time"
)

// MaxSamples bounds the samples of a pool, and with them the time of a training.
const MaxSamples = 200

// Samples is a bounded set, oldest first. A new sample evicts the oldest one of the largest stratum, so that a
// rare peak is retained through a long period of low load.
type Samples struct {
	All []Sample
	// strata has each sample's entry in byCell.
	strata []*stratum
	byCell map[cell]*stratum
}

type cell struct{ load, size, queued int16 }

type stratum struct {
	cell cell
	size int
}

// Valid reports whether a sample has finite, positive measurements.
func (s Sample) Valid() bool {
	sum := s.Rate + s.Queue + s.Throughput + s.Latency[0]
	return s.Counts.Total() > 0 && s.Rate > 0 && s.Queue >= 0 && s.Throughput > 0 && s.Latency[0] > 0 && !math.IsInf(sum, 0)
}

// Add keeps a sample, if it is valid.
func (s *Samples) Add(spec Spec, sample Sample) {
	if !sample.Valid() {
		return
	}
	if s.byCell == nil {
		s.byCell = map[cell]*stratum{}
	}
	c := cell{load: int16(math.Floor(math.Log(spec.Load(sample.Point)) / 0.05)),
		size: int16(math.Log(float64(sample.Counts.Total())))}
	if sample.Queue > 0 { // overloaded samples share coarse cells, whatever the queue length
		c = cell{load: c.load / 8, queued: 1}
	}
	if s.byCell[c] == nil {
		s.byCell[c] = &stratum{cell: c}
	}
	s.All, s.strata = append(s.All, sample), append(s.strata, s.byCell[c])
	s.byCell[c].size++
	if len(s.All) <= MaxSamples {
		return
	}
	oldest, most := 0, 0
	for i, c := range s.strata {
		if c.size > most {
			oldest, most = i, c.size
		}
	}
	s.remove(oldest)
}

// Forget drops the samples from before a time.
func (s *Samples) Forget(before time.Time) {
	for len(s.All) > 0 && s.All[0].Time.Before(before) {
		s.remove(0)
	}
}

func (s *Samples) remove(i int) {
	s.strata[i].size--
	if s.strata[i].size == 0 {
		delete(s.byCell, s.strata[i].cell)
	}
	s.All, s.strata = slices.Delete(s.All, i, i+1), slices.Delete(s.strata, i, i+1)
}
