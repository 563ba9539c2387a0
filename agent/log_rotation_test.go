package agent

import (
	"strings"
	"sync"
	"testing"

	"panacea/internal/config"
)

func TestLogRotation_ContinuesWithoutAgent(t *testing.T) {
	e := newTestEnv(t, `process: {log_size: 256KiB, command: [sh, -c, 'seq 1 60000; until [ -e resume ]; do sleep 0.05; done; seq 60001 120000; exec sleep 300']}`).start()
	log := config.InstanceLog(e.config.DataDir, "web")
	waitForRotation := func(line string) {
		e.waitUntil("a rotation of line "+line, func() bool { return strings.Contains(e.readText(log+".1"), "\n"+line+"\n") })
	}
	waitForRotation("20000")
	e.stop()
	var rotator sync.WaitGroup
	rotator.Go(func() { RotateLogs(t.Context(), e.agent.store.dir) })
	e.writeText("resume", "")
	waitForRotation("80000")
	e.start()
	rotator.Wait() // it must yield to the new agent
}
