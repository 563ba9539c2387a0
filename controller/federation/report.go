package federation

import (
	"fmt"
	"slices"

	"panacea/controller/federation/plan"
	"panacea/internal/fleet"
)

// A report is a site's periodic message to the manager.
type report struct {
	// Applied is the index of the last raft log entry that the site has applied.
	Applied uint64                `json:"applied"`
	Pools   map[string]poolReport `json:"pools,omitempty"`
}

type reportsBySite map[string]report

type poolReport struct {
	plan.Report
	EffectiveShares plan.Shares `json:"in_force,omitempty"`
	InFlight        int         `json:"in_flight,omitempty"`
	Model           modelOffer  `json:"model,omitzero"`
}

// A reportResponse is the manager's response to a report.
type reportResponse struct {
	plan.Version
	Pools  map[string]plan.Guidance `json:"pools,omitempty"`
	Models map[string]modelOffer    `json:"models,omitempty"`
}

func (r report) sendsTo(site string) bool {
	for _, reported := range r.Pools {
		if _, named := reported.SendTo[site]; named {
			return true
		}
	}
	return false
}

// maxReportValue bounds every number in a report, so that their sums stay finite.
const maxReportValue = 1e12

func (r report) validate() error {
	for pool, reported := range r.Pools {
		if err := fleet.CheckName(pool); err != nil {
			return err
		}
		values := []float64{
			reported.Demand, reported.Capacity, float64(reported.Instances), reported.LifeSeconds, reported.SlackMs,
		}
		for _, bySite := range []map[string]float64{reported.SendTo, reported.EffectiveShares} {
			for site, value := range bySite {
				if err := fleet.CheckName(site); err != nil {
					return err
				}
				values = append(values, value)
			}
		}
		if slices.Min(values) < 0 || slices.Max(values) > maxReportValue {
			return fmt.Errorf("the report of pool %s has a value outside 0 to %g", pool, maxReportValue)
		}
	}
	return nil
}
