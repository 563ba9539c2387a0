package config

import (
	"strings"
	"testing"
)

func TestWorkerPool_RejectsTrafficKeys(t *testing.T) {
	for keys, expectedError := range map[string]string{
		`standby: 0, budget: 1, triggers: {age: 1h}`: "",
		`listen: ":80"`:           "listen",
		`health: {path: /health}`: "health",
		`slo: 1s`:                 "slo",
	} {
		err := parseConfig("c.yaml", []byte("site: s\npools: [{name: jobs, worker: true, "+keys+"}]"), new(Controller))
		if (err == nil) != (expectedError == "") || err != nil && !strings.Contains(err.Error(), expectedError) {
			t.Errorf("%s: error %v, expected %q", keys, err, expectedError)
		}
	}
}
