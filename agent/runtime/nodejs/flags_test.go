package nodejs

import (
	"strings"
	"testing"
)

func TestComputeOldSpaceCap(t *testing.T) {
	for _, c := range []struct {
		nodeOptions, command   string
		memoryMiB, expectedMiB float64
	}{
		{"", "node server.js", 24576, 4096},
		{"", "node server.js", 8192, 2048},
		{"", "node server.js", 1024, 512},
		{"", "node server.js", 200, 256},
		{"--max_old_space_size=300", "node server.js", 8192, 300},
		{`"--max-old-space-size=300"`, "node -r dotenv --max-old-space-size=100 server.js", 8192, 100},
		{"", "node server.js --max-old-space-size=100", 8192, 2048},
		{"", "node --max-old-space-size-percentage=25 --max-old-space-size=100 server.js", 1000, 250},
		{"--max-old-space-size=NaN", "node --max-old-space-size=-1 server.js", 8192, 2048},
	} {
		var flags heapFlags
		flags.apply([]string{c.nodeOptions})
		flags.apply(selectRuntimeArguments(strings.Fields(c.command)))
		if limit, _ := flags.computeOldSpaceCap(c.memoryMiB * mebibyte); limit != c.expectedMiB*mebibyte {
			t.Errorf("%+v: got %.0f MiB", c, limit/mebibyte)
		}
	}
}

func TestIsExecutable(t *testing.T) {
	for name, expected := range map[string]bool{"/usr/bin/node": true, "nodejs": true, "/usr/bin/node-22 (deleted)": true, "/usr/bin/node_exporter": false, "": false} {
		if IsExecutable(name) != expected {
			t.Errorf("%q: expected %t", name, expected)
		}
	}
}
