package plan_test

import (
	"encoding/json"
	"errors"
	"os"
	"testing"

	"panacea/controller/federation/plan"
)

func TestLearnedCapacity_OpensVersion1(t *testing.T) {
	var stored plan.LearnedCapacity
	fixture, err := os.ReadFile("testdata/learnt-v1.json")
	err = errors.Join(err, json.Unmarshal(fixture, &stored))
	if err != nil || stored != (plan.LearnedCapacity{BaseSeconds: 0.01, Proven: 55.5, Limit: 80}) {
		t.Errorf("got %+v, %v", stored, err)
	}
}
