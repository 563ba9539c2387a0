package report

import (
	"strings"
	"testing"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor/synthetic"
	"panacea/predictor/training"
)

func TestWrite_SelfContainedAndEscaped(t *testing.T) {
	const hostile = `<script>alert("x")</script>`
	var runs []fleet.Run
	for seed := range uint64(4) {
		run := synthetic.Named("leak under wandering load").Run(seed,
			synthetic.Scale{Life: 2 * time.Minute, Interval: 2 * time.Second})
		for i := range run.Samples {
			run.Samples[i].Features = map[string]float64{hostile: float64(i)}
		}
		runs = append(runs, run)
	}
	for failed, expectedTexts := range map[int][]string{1: {"only one run failed", "<svg"},
		4: {"Soft 300 s", "Features kept", "predicted, seconds", "memory_bytes"}} {
		result, err := training.Train(t.Context(), runs[:failed], training.Options{})
		if err != nil {
			t.Fatal(err)
		}
		var page strings.Builder
		if err := Write(&page, result, runs[:failed], []string{hostile}); err != nil {
			t.Fatal(err)
		}
		for _, expected := range expectedTexts {
			if !strings.Contains(page.String(), expected) {
				t.Errorf("%d runs: the page lacks %q", failed, expected)
			}
		}
		for _, forbidden := range []string{"<script", "href=", "src=", "NaN", "Inf", "ZgotmplZ"} {
			if strings.Contains(page.String(), forbidden) {
				t.Errorf("%d runs: the page has %q", failed, forbidden)
			}
		}
	}
}

func TestWrite_NoSelectedFeatures(t *testing.T) {
	run := synthetic.Named("leak under wandering load").Run(1,
		synthetic.Scale{Life: 2 * time.Minute, Interval: 2 * time.Second})
	run.Samples = run.Samples[:2]
	runs := []fleet.Run{run, run}
	result, err := training.Train(t.Context(), runs, training.Options{})
	if err != nil {
		t.Fatal(err)
	}
	var page strings.Builder
	if err := Write(&page, result, runs, nil); err != nil || !strings.Contains(page.String(), "keeps 0 of") {
		t.Errorf("got %v, expected a page that keeps no feature", err)
	}
}
