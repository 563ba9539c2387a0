package probe

import "panacea/internal/fleet"

// Findings returns the run's findings at the last sample. s may be nil.
func (s *Service) Findings() fleet.Findings {
	if s == nil {
		return fleet.Findings{}
	}
	return s.lastSample.Load().findings
}

// RequestCollection asks for a forced collection of the run's heap, and does not wait for it.
func (s *Service) RequestCollection() { s.collectionRequested.Store(true) }
