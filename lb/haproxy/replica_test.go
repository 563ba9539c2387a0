package haproxy

import (
	"bufio"
	"fmt"
	"log/slog"
	"net"
	"testing"
	"time"

	"panacea/lb"
)

// newMockWorker returns a worker whose runtime API answers each command with respond's result.
func newMockWorker(t *testing.T, pid string, respond func(command string) string) *worker {
	client, server := net.Pipe()
	t.Cleanup(func() { client.Close() })
	go func() {
		for commands := bufio.NewScanner(server); commands.Scan(); {
			fmt.Fprintf(server, "%s\n> ", respond(commands.Text()))
		}
	}()
	return &worker{pid: pid, session: &session{conn: client}}
}

func TestAccount_CountsOnlyNewTrafficAfterReload(t *testing.T) {
	for name, test := range map[string]struct{ preloaded, oldWorkerIncrease, expected uint64 }{
		"plain reload":   {expected: 7 + 20},
		"stats-file":     {preloaded: 5_000_000, expected: 20},
		"shm-stats-file": {preloaded: 5_000_000, oldWorkerIncrease: 20, expected: 20},
	} {
		t.Run(name, func(t *testing.T) {
			b, l := new(Balancer), new(replica)
			first := newMockWorker(t, "1", func(string) string { return "Name: HAProxy\nCumReq: 5000100" })
			second := newMockWorker(t, "2", func(string) string { return "Name: HAProxy\nCumReq: 9" })
			readWorkers := func(workers ...*worker) {
				if err := l.detectPreloadedCounters(workers); err != nil {
					t.Fatal(err)
				}
				b.updateTraffic(l, nil, workers)
			}
			first.backend.started = 5_000_000
			readWorkers(first)
			first.old, second.backend.started = true, test.preloaded+7
			readWorkers(second, first)
			first.backend.started += test.oldWorkerIncrease
			second.backend.started += 20
			readWorkers(second, first)
			if b.totals.Arrived != test.expected {
				t.Errorf("Arrived is %d, expected %d", b.totals.Arrived, test.expected)
			}
		})
	}
}

func TestSendCommand_EnablesExperimentalMode(t *testing.T) {
	enabled := false
	w := newMockWorker(t, "1", func(command string) string {
		switch {
		case command == "experimental-mode on":
			enabled = true
			return ""
		case enabled:
			return "New server registered."
		}
		return "This command is restricted to experimental mode only."
	})
	b := &Balancer{options: Options{Logger: slog.New(slog.DiscardHandler)}}
	if refusal, err := b.sendCommand(new(replica), w, "add server web/a 127.0.0.1:1"); refusal != "" || err != nil {
		t.Errorf("refusal %q, error %v", refusal, err)
	}
}

func TestOutcomeTracker_CountsOnlyUnansweredAborts(t *testing.T) {
	for responses, expected := range []lb.Traffic{{Abandoned: 1}, {Requests: 1}} {
		var tracker outcomeTracker
		start := time.Unix(1, 0)
		tracker.update(start, counters{started: 1, responses: uint64(responses)}, lb.Traffic{})
		actual := tracker.update(start.Add(2*time.Second), counters{finished: 1, clientAborts: 1}, lb.Traffic{Requests: 1})
		if actual != expected {
			t.Errorf("after %d responses: %+v, expected %+v", responses, actual, expected)
		}
	}
}
