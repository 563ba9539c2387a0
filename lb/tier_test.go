package lb

import (
	"testing"

	"panacea/internal/fleet"
)

func TestTargetState_Tier(t *testing.T) {
	for state, expected := range map[TargetState]Tier{
		{Mode: Serve, Health: fleet.Healthy}:                      TierServing,
		{Mode: Reserve, Health: fleet.Healthy}:                    TierReserve,
		{Mode: Serve, Health: fleet.Healthy, IsEjected: true}:     TierEjected,
		{Mode: Reserve, Health: fleet.Healthy, IsEjected: true}:   TierEjected,
		{Mode: Serve, Health: fleet.Unhealthy, IsFailing: true}:   TierFailing,
		{Mode: Reserve, Health: fleet.Unhealthy, IsFailing: true}: TierNone,
		{Mode: Serve, Health: fleet.Unhealthy}:                    TierNone,
		{Mode: Serve, Health: fleet.Unchecked}:                    TierNone,
		{Mode: Drain, Health: fleet.Healthy}:                      TierNone,
		{Mode: Idle, Health: fleet.Healthy}:                       TierNone,
	} {
		if actual := state.Tier(); actual != expected {
			t.Errorf("%+v: tier %d, expected %d", state, actual, expected)
		}
	}
}
