// Package harness runs the real binaries for end-to-end tests and benchmarks. Its functions fail
// the test instead of returning errors, so call them from the test's own goroutine.
//
// With PANACEA_E2E_KEEP=1, a failed test leaves its directory behind.
package harness

import (
	"bytes"
	"cmp"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"panacea/internal/lab"
	"panacea/internal/lab/testenv"
	"panacea/internal/testutil"
)

// DefaultTimeout is the timeout for operations that take a few seconds on an idle machine.
const DefaultTimeout = time.Minute

const logTailLineCount = 60

// Harness owns one test's directory, ports and processes, and releases them when the test ends. If the test
// failed, it first prints the tail of every log.
type Harness struct {
	*testenv.Environment
	T testing.TB
	// Ledger is where services record requests. Each process has it as LEDGER in its environment.
	Ledger string
}

// New starts a harness.
func New(t testing.TB) *Harness {
	t.Helper()
	r, err := testenv.New()
	if err != nil {
		t.Fatal(err)
	}
	h := &Harness{Environment: r, T: t}
	t.Cleanup(h.close)
	h.Ledger = h.WriteFile("ledger", "")
	h.Env = append(h.Env, "LEDGER="+h.Ledger, "AWS_EC2_METADATA_DISABLED=true")
	return h
}

func (h *Harness) close() {
	if err := h.StopAll(); err != nil {
		h.T.Error(err)
	}
	if h.T.Failed() {
		_ = filepath.WalkDir(h.Dir, func(path string, _ fs.DirEntry, _ error) error {
			if filepath.Ext(path) == ".log" {
				h.logFileTail(path)
			}
			return nil
		})
		if os.Getenv("PANACEA_E2E_KEEP") != "" {
			h.T.Log("kept", h.Dir)
			return
		}
	}
	if err := os.RemoveAll(h.Dir); err != nil {
		h.T.Error(err)
	}
}

func (h *Harness) logFileTail(path string) {
	if text, _ := os.ReadFile(path); len(text) > 0 {
		lines := bytes.SplitAfter(text, []byte("\n"))
		h.T.Logf("%s:\n%s", path, bytes.Join(lines[max(0, len(lines)-logTailLineCount):], nil))
	}
}

// Must fails the test on an error.
func (h *Harness) Must(err error) {
	h.T.Helper()
	if err != nil {
		h.T.Fatal(err)
	}
}

// BinDir is the project's bin directory, or PANACEA_BIN.
func BinDir() string {
	dir, _ := os.Getwd() // on error, Bin reports the missing binary
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return cmp.Or(os.Getenv("PANACEA_BIN"), filepath.Join(dir, "bin"))
}

// Bin is the path of one of the project's binaries.
func (h *Harness) Bin(name string) string {
	h.T.Helper()
	path := filepath.Join(BinDir(), name)
	if _, err := os.Stat(path); err != nil {
		h.T.Fatalf("%v: run `make build` first", err)
	}
	return path
}

// RequirePrograms skips the test unless the programs are installed. In CI it fails instead.
func (h *Harness) RequirePrograms(programs ...string) {
	h.T.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			testutil.RequirePrerequisite(h.T, err)
		}
	}
}

// AllocatePorts returns the first of n consecutive free ports.
func (h *Harness) AllocatePorts(n int) int {
	h.T.Helper()
	first, err := h.Ports(n)
	h.Must(err)
	return first
}

// AllocateAddress returns a free address on 127.0.0.1.
func (h *Harness) AllocateAddress() string { return testenv.Loopback(h.AllocatePorts(1)) }

// WriteFile writes a file in the test's directory, and returns its path.
func (h *Harness) WriteFile(name, text string) string {
	h.T.Helper()
	path, err := h.Write(name, text)
	h.Must(err)
	return path
}

// Start runs a command in the background, with its output in NAME.log.
func (h *Harness) Start(name string, command ...string) *testenv.Process {
	h.T.Helper()
	p, err := h.Environment.Start(name, command...)
	h.Must(err)
	return p
}

// Restart starts a new process with p's command.
func (h *Harness) Restart(p *testenv.Process) *testenv.Process {
	h.T.Helper()
	next, err := p.Restart()
	h.Must(err)
	return next
}

// Exec runs a command that must succeed, and returns its standard output, trimmed.
func (h *Harness) Exec(command ...string) string {
	h.T.Helper()
	var stderr strings.Builder
	cmd := h.Command(command...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		h.T.Fatalf("%q: %v\n%s%s", command, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

// WaitUntil polls isDone, and ends the test if it is still false after timeout.
func (h *Harness) WaitUntil(timeout time.Duration, description string, isDone func() bool) {
	h.T.Helper()
	testutil.WaitUntil(h.T, timeout, description, isDone)
}

// WaitForListener waits until an address, or a Unix socket's path, accepts connections.
func (h *Harness) WaitForListener(address string) {
	h.T.Helper()
	network := "tcp"
	if filepath.IsAbs(address) {
		network = "unix"
	}
	h.WaitUntil(DefaultTimeout, address+" to listen", func() bool {
		conn, err := net.DialTimeout(network, address, time.Second)
		return err == nil && conn.Close() == nil
	})
}

// StartLoad starts load. It ends with the test or after load.Duration, which defaults to 10 minutes.
func (h *Harness) StartLoad(load lab.Load) *lab.Traffic {
	h.T.Helper()
	load.Duration = cmp.Or(load.Duration, 10*time.Minute)
	traffic, err := load.Start(h.T.Context())
	h.Must(err)
	return traffic
}

// AssertNoFailedRequests stops a load, and checks that every request was answered and reached a service once.
func (h *Harness) AssertNoFailedRequests(traffic *lab.Traffic) lab.Result {
	h.T.Helper()
	result := traffic.Stop()
	audit, err := traffic.Audit(h.Ledger)
	h.Must(err)
	h.T.Logf("%v; %d repeated", result, audit.Repeated)
	if result.Sent == 0 || result.Failed > 0 || audit != (lab.Audit{}) {
		h.T.Errorf("expected no failed, repeated or unrecorded request: %v; %+v", result, audit)
	}
	return result
}
