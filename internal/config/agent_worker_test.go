package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLoadAgent_WorkerKeys(t *testing.T) {
	const process = ", process: {command: [rq]}"
	for keys, expected := range map[string]string{
		"worker: true, count: 2, stop_signal: SIGQUIT" + process: "<nil>",
		"worker: true, port: 80" + process:                       "a worker has no port",
		"count: 1" + process:                                     "or set `worker: true`",
		"port: 80, health_check: {command: [a]}" + process:       "requires `worker: true`",
		"worker: true, heap_metrics: /metrics" + process:         "write an http:// URL",
		"worker: true, stop_signal: KILL" + process:              "is not a stop signal",
		"worker: true, stop_signal: INT, systemd: {unit: rq}":    "set KillSignal=",
	} {
		path := filepath.Join(t.TempDir(), "agent.yaml")
		if err := os.WriteFile(path, []byte("name: vm\ncontroller: 127.0.0.1\ninstances: [{pool: jobs, "+keys+"}]"),
			0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := LoadAgent(path); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%s: error = %v, expected %q", keys, err, expected)
		}
	}
}
