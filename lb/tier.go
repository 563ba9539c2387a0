package lb

import "panacea/internal/fleet"

// Tier is a target's failover priority. A tier is used only if the lower ones have no target left to try.
type Tier uint8

// The tiers, in order of use. TierEjected and TierFailing keep a pool in service when all of its
// targets appear to fail, as when a dependency of the health check is down.
const (
	TierServing Tier = iota
	TierReserve
	TierEjected
	TierFailing
	// TierNone targets get no new requests.
	TierNone
	// TierCount is the number of tiers that get requests.
	TierCount = int(TierNone)
)

// TargetState holds the inputs of a target's Tier.
type TargetState struct {
	Mode   Mode
	Health fleet.Health
	// IsEjected is set while the balancer has ejected the target for consecutive failed requests.
	IsEjected bool
	// IsFailing is set if the target was in service and now fails its health check, but still listens.
	IsFailing bool
}

// Tier returns the failover tier of a target in state s.
func (s TargetState) Tier() Tier {
	isHealthy := s.Health == fleet.Healthy
	switch {
	case s.Mode != Serve && s.Mode != Reserve:
		return TierNone
	case isHealthy && s.IsEjected:
		return TierEjected
	case isHealthy && s.Mode == Serve:
		return TierServing
	case isHealthy:
		return TierReserve
	case s.IsFailing && s.Mode == Serve:
		return TierFailing
	}
	return TierNone
}
