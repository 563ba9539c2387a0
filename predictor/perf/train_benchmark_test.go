package perf

import "testing"

// BenchmarkTrain measures a live pool's largest training, with a hyperparameter search.
func BenchmarkTrain(b *testing.B) {
	samples := generateSamples(MaxSamples, nonQueueingLatency)
	for b.Loop() {
		if _, err := Train(Combined, spec, samples, nil); err != nil {
			b.Fatal(err)
		}
	}
}
