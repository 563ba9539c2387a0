// Package standalone is `panaceactl run`: it configures, starts and supervises a controller and an
// agent for one service on this machine.
package standalone

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"panacea/controller/api"
	"panacea/controller/modelfile"
	"panacea/internal/config"
	"panacea/internal/wire"
)

// Options are run's flags, and where its output goes.
type Options struct {
	Listen, API, DataDir string
	Active, Standby      int
	MemoryLimit          config.Size
	Health, HeapMetrics  string
	Model                string
	SLO                  time.Duration
	Command              []string
	// Worker is set for a service with no port. HealthCommand is its optional check, as a shell command.
	Worker        bool
	HealthCommand string
	StopSignal    string
	StopTimeout   time.Duration

	// Output receives the service's output; Notices receives all other messages.
	Output, Notices io.Writer
	// Watch runs concurrently with the site. after is the sequence number of the last event before startup.
	Watch func(ctx context.Context, client *api.Client, after uint64, notices io.Writer)
}

// Check validates the options. Its error names the flag.
func (o Options) Check() error {
	if err := o.checkMode(); err != nil {
		return err
	}
	for flag, address := range map[string]string{"--listen": cmp.Or(o.Listen, ":1"), "--api": cmp.Or(o.API, ":1")} {
		if err := config.CheckAddress(address); err != nil {
			return fmt.Errorf("%s %w", flag, err)
		} else if strings.HasSuffix(address, ":0") {
			return fmt.Errorf("%s cannot have port 0, as it would change at each restart", flag)
		}
	}
	for flag, path := range map[string]string{"--health": o.Health, "--heap-metrics": o.HeapMetrics} {
		if path != "" && !strings.HasPrefix(path, "/") {
			return fmt.Errorf("%s %q is not a path: begin it with /", flag, path)
		}
	}
	if err := o.MemoryLimit.CheckMemory(); err != nil {
		return fmt.Errorf("--memory-limit %w", err)
	}
	if o.Model != "" {
		if _, _, err := modelfile.Read(o.Model); err != nil {
			return fmt.Errorf("--model: %w", err)
		}
	}
	switch {
	case o.Active < 1 || o.Standby < 0 || o.Active > wire.MaxInstances-o.Standby:
		return fmt.Errorf("--active must be 1 or more and --standby 0 or more, and together at most %d", wire.MaxInstances)
	case o.SLO < 0:
		return errors.New("--slo cannot be negative")
	case o.StopTimeout < 0:
		return errors.New("--stop-timeout cannot be negative")
	}
	if _, err := config.ParseSignal(cmp.Or(o.StopSignal, "TERM")); err != nil {
		return fmt.Errorf("--stop-signal: %w", err)
	}
	return checkCommand(o.Command[0])
}

// checkMode rejects flags that do not apply with, or without, --worker.
func (o Options) checkMode() error {
	switch {
	case o.Worker && (o.Listen != "" || o.HeapMetrics != "" || o.SLO != 0):
		return errors.New("--worker has no port, so --listen, --heap-metrics and --slo do not apply")
	case o.Worker && o.Health != "":
		return errors.New("--worker has no port, so --health does not apply: use --health-command")
	case !o.Worker && o.Listen == "":
		return errors.New("--listen is required, unless the service has no port: then use --worker")
	case !o.Worker && o.HealthCommand != "":
		return errors.New("--health-command requires --worker: use --health for a service with a port")
	}
	return nil
}

func resolveStateHome() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "panacea"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "panacea"), err
}

// DataDirs lists the default data directories that this user's runs have created.
func DataDirs() []string {
	home, err := resolveStateHome()
	if err != nil {
		return nil
	}
	dirs, _ := filepath.Glob(filepath.Join(home, "run-*")) // a malformed pattern matches nothing
	return dirs
}

func (o Options) resolveDataDir() (string, error) {
	if o.DataDir != "" {
		return filepath.Abs(o.DataDir)
	}
	home, err := resolveStateHome()
	if err != nil {
		return "", fmt.Errorf("%w: set --data-dir", err)
	}
	if o.Worker {
		workDir, err := os.Getwd()
		digest := sha256.Sum256([]byte(workDir + "\x00" + strings.Join(o.Command, "\x00")))
		return filepath.Join(home, fmt.Sprintf("run-worker-%x", digest[:4])), err
	}
	_, port, _ := net.SplitHostPort(o.Listen)
	return filepath.Join(home, "run-"+port), nil
}
