//go:build bench

// Package eightsites checks a federation of real processes against its target limits, on an idle machine.
package eightsites

import (
	"testing"
	"time"

	"panacea/controller/federation/plan/plantest"
	"panacea/e2e/eightsites"
	"panacea/e2e/harness"
)

// Two oscillations are one excursion, as when a random burst leaves a backlog.
var goals = eightsites.Limits{
	Election: 3 * time.Second, Detection: 2 * time.Second, Recovery: 10 * time.Second, OscillationCount: 2,
}

func TestFaults(t *testing.T) {
	f := eightsites.Start(harness.New(t), goals).NewFaults()
	f.EvacuateSite()
	f.CutLinks()
	for range 3 {
		f.KillManager()
	}
	f.CheckRequests()
}

func TestSplit(t *testing.T) {
	f := eightsites.Start(harness.New(t), goals).NewFaults()
	f.PartitionNetwork(2 * time.Minute)
	f.CheckRequests()
}

func TestLoad(t *testing.T) {
	for _, trouble := range plantest.Scenarios {
		t.Run(trouble.Name, func(t *testing.T) { eightsites.Start(harness.New(t), goals).RunScenario(trouble, 7, time.Minute) })
	}
}
