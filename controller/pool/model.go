package pool

import (
	"crypto/sha256"
	"fmt"

	"panacea/controller/modelfile"
	"panacea/internal/fleet"
	"panacea/predictor"
	"panacea/predictor/training"
)

// An externalModel is a model from a file or from another site. The zero value is none.
type externalModel struct {
	*training.Model
	file []byte
	// source is the file's path, or anotherSite.
	source string
	sum    [sha256.Size]byte
}

const anotherSite = "another site"

func (m externalModel) String() string {
	if m.Model == nil {
		return "no model file"
	}
	return fmt.Sprintf("model %.4x from %s (%s)", m.sum, m.source, m.Model)
}

// readModel reads the model file at path. For an empty path it returns the zero value.
func readModel(path string) (model externalModel, err error) {
	if path != "" {
		model.Model, model.file, err = modelfile.Read(path)
		model.source, model.sum = path, sha256.Sum256(model.file)
	}
	return model, err
}

// applyModelFile applies the result of readModel. An invalid file fails neither a start nor a
// reload: forwarding matters more, and the current forecast still protects the pool.
func (p *Pool) applyModelFile(next externalModel, err error) {
	p.modelProblem = ""
	if err != nil {
		p.modelProblem = fmt.Sprintf("forecasts go on with %s, as the one in the config cannot be used: %v", p.model, err)
		p.deps.Events.Record(fleet.Event{Kind: fleet.EventModel, Pool: p.name, Warning: true, Message: p.modelProblem})
		return
	}
	if next.source != "" || p.model.source != anotherSite {
		p.setModel(next)
	}
}

// getLocalFile returns the file that the pool's config names, if any, and the number of failures it was trained on.
func (m externalModel) getLocalFile() (file []byte, failureCount int) {
	if m.Model == nil || m.source == anotherSite {
		return nil, 0
	}
	return m.file, m.Failed
}

// adoptModel applies another site's model file, unless the pool's config names one.
func (p *Pool) adoptModel(file []byte) error {
	model, err := training.Decode(file)
	if err != nil {
		return err
	}
	next := externalModel{Model: model, source: anotherSite, sum: sha256.Sum256(file)}
	p.callIfRunning(func() {
		if p.config.Model == "" {
			p.setModel(next)
			p.publishSummary()
		}
	})
	return nil
}

// setModel replaces the model, in the forecasters of live runs too.
func (p *Pool) setModel(next externalModel) {
	previous := p.model
	p.model = next
	if next.sum == previous.sum {
		return
	}
	for _, w := range p.instances {
		if w.forecaster != nil {
			w.forecaster.SetModel(next.Model, w.trace.ToRun().Samples)
			w.forecaster.SetPrior(p.getRunPrior(w))
		}
	}
	message := "forecasts now use " + next.String()
	if previous.Model != nil {
		message += ", in place of " + previous.String()
	}
	p.deps.Events.Record(fleet.Event{Kind: fleet.EventModel, Pool: p.name, Message: message})
}

// getEffectivePrior returns the pool's learned prior, completed by that of the external model.
func (p *Pool) getEffectivePrior() predictor.Prior {
	if p.model.Model == nil {
		return p.prior
	}
	return p.prior.MergeWith(p.model.Prior)
}

func (p *Pool) getRunPrior(w *instanceState) predictor.Prior {
	if w.verifiesLimits {
		return p.getEffectivePrior().WithoutUnconfirmed()
	}
	return p.getEffectivePrior()
}

// newForecaster creates w's forecaster. At most one run per pool ignores unconfirmed limits, so verifying a limit
// causes at most one crash.
func (p *Pool) newForecaster(w *instanceState) *training.Forecaster {
	w.verifiesLimits = true
	for _, other := range p.instances {
		w.verifiesLimits = w.verifiesLimits && (other == w || !other.verifiesLimits)
	}
	f := training.NewForecaster(p.model.Model)
	f.SetPrior(p.getRunPrior(w))
	return f
}
