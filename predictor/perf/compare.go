package perf

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// Score is how well a learner predicts the latency of samples that it has not seen.
type Score struct {
	Learner Learner `json:"model"`
	MAE     float64 `json:"mae_seconds"`
	RMSE    float64 `json:"rmse_seconds"`
	// MAPE is a share: 0.05 is 5%.
	MAPE float64 `json:"mape"`
	// Train is the mean time of one training, and Predict of one prediction.
	Train   time.Duration `json:"train_ns"`
	Predict time.Duration `json:"predict_ns"`
}

// Compare scores every learner by k-fold cross-validation, timing it with the clock given. Each
// trains on the samples that a live pool would keep, and latencies stop at the models' ceiling.
func Compare(spec Spec, samples []Sample, folds int, clock func() time.Time) ([]Score, error) {
	samples = slices.DeleteFunc(slices.Clone(samples), func(s Sample) bool { return !s.Valid() })
	if folds < 2 || len(samples) < max(folds, 2*minRegressionSamples) {
		return nil, fmt.Errorf("%d usable samples in %d folds: need at least 2 folds, and %d samples", len(samples),
			folds, max(folds, 2*minRegressionSamples))
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(samples), func(i, j int) { samples[i], samples[j] = samples[j], samples[i] })
	scores := make([]Score, len(Learners()))
	n := float64(len(samples))
	for fold := range folds {
		from, to := fold*len(samples)/folds, (fold+1)*len(samples)/folds
		var kept Samples
		for _, s := range slices.Concat(samples[:from], samples[to:]) {
			kept.Add(spec, s)
		}
		for i, learner := range Learners() {
			start := clock()
			models, err := Train(learner, spec, kept.All, nil)
			if err != nil {
				return nil, err
			}
			trained, score, ceiling := clock(), &scores[i], models.Queueing[0].Ceiling
			for _, s := range samples[from:to] {
				truth := min(s.Latency[0], ceiling)
				residual := math.Abs(min(models.Latency[0].Predict(s.Point).Value, ceiling) - truth)
				score.MAE, score.RMSE, score.MAPE = score.MAE+residual/n, score.RMSE+residual*residual/n, score.MAPE+residual/truth/n
			}
			score.Learner, score.Train, score.Predict = learner, score.Train+trained.Sub(start), score.Predict+clock().Sub(trained)
		}
	}
	for i := range scores {
		score := &scores[i]
		score.RMSE = math.Sqrt(score.RMSE)
		score.Train /= time.Duration(folds)
		score.Predict /= time.Duration(len(samples))
	}
	return scores, nil
}
