package scaling

import (
	"flag"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"panacea/internal/recording"
	"panacea/internal/testutil"
	"panacea/predictor/perf"
)

var update = flag.Bool("update", false, "write the fixture of the present stored format")

const fixture = "testdata/memory-v1.json"

func TestRestore_PreservesDecision(t *testing.T) {
	p := newTestPool(t, testSettings(), 2)
	p.runSteps(40, 600)
	saved, err := p.planner.Save()
	testutil.Must(t, err)
	if *update {
		if err := os.WriteFile(fixture, saved, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	stored, err := os.ReadFile(fixture)
	testutil.Must(t, err)
	before := p.decision
	for _, saved := range [][]byte{saved, stored} {
		p.planner = NewPlanner(testSettings())
		if err := p.planner.Restore(saved); err != nil {
			t.Fatal(err)
		}
		p.planner.Resume(testSettings().Named(before.Counts))
		trainIfDue(t, p.planner)
		p.runSteps(1, 600)
		if d := p.decision; d.Counts != before.Counts || math.Abs(d.Capacity/before.Capacity-1) > 0.15 ||
			p.planner.starts.estimateDelay() != 5*testStep {
			t.Errorf("before: %+v\nafter: %+v", before, d)
		}
	}
}

func TestRestore_DropsInvalidatedState(t *testing.T) {
	stored, err := os.ReadFile(fixture)
	testutil.Must(t, err)
	settings := testSettings()
	settings.Max, settings.Types = 5, []Type{{Name: "new", Price: 1, Size: 1, Max: 5}}
	p := NewPlanner(settings)
	if err := p.Restore(stored); err != nil || p.Training() != nil {
		t.Errorf("samples of other types were kept, or: %v", err)
	}
	if d := p.Resume(map[string]int{"": 9}); d.Counts != (perf.Counts{5}) {
		t.Errorf("resumed with %v, past the maximum", d.Counts)
	}
	for text, expected := range map[string]string{
		`{"version": 2, "samples": 1}`: "upgrade Panacea",
		`{"version": 1, "sam`:          "read the scaler's state",
	} {
		if err := p.Restore([]byte(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestStaging_SizesPoolImmediately(t *testing.T) {
	file, err := recording.Read(strings.NewReader("time;Instances;requests_per_second;latency_ms\n" +
		"0;1;20;40\n1;1;50;44\n2;2;140;55\n3;2;160;71\n4;2;176;101\n5;2;190;220\n6;0;0;\n"))
	testutil.Must(t, err)
	samples, err := Staging(file.Runs, testSettings())
	if err != nil || len(samples) != 6 {
		t.Fatalf("%d samples: %v", len(samples), err)
	}
	p := newTestPool(t, testSettings(), 1)
	p.planner.AddSamples(samples, p.now.Add(-time.Minute))
	trainIfDue(t, p.planner)
	if maxCount, _ := p.runSteps(2, 600); maxCount < 7 || maxCount > 10 {
		t.Errorf("the first decision is %d, expected 7 to 10: %s", maxCount, p.decision.Reason)
	}
	typed := testSettings()
	typed.Types = []Type{{Name: "small"}, {Name: "large"}}
	if _, err := Staging(file.Runs, typed); err == nil || !strings.Contains(err.Error(), "instances_small") {
		t.Errorf("with types: %v", err)
	}
}
