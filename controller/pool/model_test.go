package pool

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/task"
	"panacea/internal/testutil"
	"panacea/predictor"
	"panacea/predictor/training"
)

// encodeCeilingModel is the file of a model which knows that runs crash at so many threads.
func encodeCeilingModel(t *testing.T, threads float64) []byte {
	t.Helper()
	model := training.Model{
		Format: "panacea-model", Version: training.Version, Learner: training.Untrained, Bound: training.UntrainedBound, Window: training.DefaultWindow, Failed: 1,
		Prior: predictor.Prior{Ceilings: []predictor.Ceiling{{Resource: fleet.Threads, Level: threads, Ending: fleet.Crashed}}},
	}
	file, err := model.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestNewForecaster_OneRunVerifiesUnconfirmedLimits(t *testing.T) {
	first, second := &instanceState{}, &instanceState{}
	p := &Pool{instances: map[string]*instanceState{"a/1": first, "a/2": second}}
	p.prior.Ceilings = []predictor.Ceiling{{Resource: fleet.Threads, Level: 100, Unconfirmed: true}}
	p.newForecaster(first)
	p.newForecaster(second)
	if a, b := p.getRunPrior(first).Ceilings, p.getRunPrior(second).Ceilings; len(a) != 0 || len(b) != 1 {
		t.Errorf("expected only the second run protected: %v and %v", a, b)
	}
	*first = instanceState{}
	p.newForecaster(first)
	if !first.verifiesLimits {
		t.Error("no run took over the trial")
	}
}

func TestSetModel_AppliesToLiveRuns(t *testing.T) {
	site := fakeSite{events: make(chan fleet.Event, 1)}
	w, path, age := &instanceState{}, filepath.Join(t.TempDir(), "shop.model"), 0
	deps := newDependencies(openStore(t))
	deps.Events = site
	p, err := New("shop", deps)
	testutil.Must(t, err)
	p.instances["a/1"] = w
	// Serve requests with no steps, which would remove the unreported instance.
	defer task.Start(func(ctx context.Context) {
		for {
			select {
			case request := <-p.requests:
				request()
			case <-ctx.Done():
				return
			}
		}
	})()
	leak := func() {
		age++
		sample := fleet.Sample{Time: time.Unix(int64(age), 0)}
		sample.Use[fleet.Threads].Used = fleet.Known(float64(age))
		w.applySample(sample.Time, "a/1", sample, 0, p.newForecaster)
	}
	give := func(file []byte) {
		if err := os.WriteFile(path, file, 0o600); err != nil {
			t.Fatal(err)
		}
		p.config.Model = path
		p.applyModelFile(readModel(path))
	}
	offer := func(file []byte) {
		if err := p.adoptModel(file); err != nil {
			t.Fatal(err)
		}
	}
	for range 100 {
		leak()
	}
	for _, step := range []struct {
		name    string
		do      func()
		ceiling int
		event   string
		own     bool
	}{
		{"a missing file", func() { p.applyModelFile(readModel(path)) }, 0, "go on with no model file", false},
		{"another site's model", func() { offer(encodeCeilingModel(t, 150)) }, 150, "from another site", false},
		{"a reload that names none", func() { p.applyModelFile(readModel("")) }, 150, "", false},
		{"a file", func() { give(encodeCeilingModel(t, 200)) }, 200, "in place of", true},
		{"the same file", func() { p.applyModelFile(readModel(path)) }, 200, "", true},
		{"another site's beside a file", func() { offer(encodeCeilingModel(t, 150)) }, 200, "", true},
		{"half a file", func() { give(encodeCeilingModel(t, 300)[:40]) }, 200, "not the whole of one", true},
		{"a new file", func() { give(encodeCeilingModel(t, 300)) }, 300, "in place of", true},
		{"the key removed", func() { p.applyModelFile(readModel("")) }, 0, "now use no model file", false},
	} {
		step.do()
		leak()
		crash := w.Forecast.Crash
		if expected := time.Duration(step.ceiling-age) * time.Second; crash.Predicted != (step.ceiling > 0) || crash.Predicted && (crash.Median-expected).Abs() > expected/4 {
			t.Errorf("%s: got %+v, expected a crash at %d threads", step.name, crash, step.ceiling)
		}
		var event fleet.Event
		if len(site.events) > 0 {
			event = <-site.events
		}
		if !strings.Contains(event.Message, step.event) || step.event == "" && event.Message != "" {
			t.Errorf("%s: got %+v, expected an event with %q", step.name, event, step.event)
		}
		if file, _ := p.model.getLocalFile(); (file != nil) != step.own {
			t.Errorf("%s: offers a file to other sites: %t", step.name, file != nil)
		}
	}
}
