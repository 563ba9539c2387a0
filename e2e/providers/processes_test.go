//go:build e2e

package providers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"panacea/agent"
	"panacea/agent/proc"
	"panacea/controller/scaling/provider"
)

// TestMain runs this binary as a provider plug-in if PROCESSES_PLUGIN is set.
func TestMain(m *testing.M) {
	if os.Getenv("PROCESSES_PLUGIN") == "" {
		os.Exit(m.Run())
	}
	os.Exit(provider.Main(func(_ context.Context, settings provider.Settings) (provider.Provider, error) {
		var p processProvider
		return &p, settings.Read(map[string]*string{"root": &p.root, "agent": &p.agent})
	}))
}

// processProvider simulates each machine as a subdirectory of root, and an agent whose service has its own
// loopback address.
type processProvider struct{ root, agent string }

// hangFile, in root, makes one creation hang once the machine's directory is made.
const hangFile = "hang"

func (p *processProvider) Create(_ context.Context, order provider.Order) error {
	dir := filepath.Join(p.root, order.Name)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if os.Remove(filepath.Join(p.root, hangFile)) == nil {
		time.Sleep(5 * time.Minute)
	}
	host := fmt.Sprintf("127.%d.%d.%d", 1+os.Getpid()>>16, os.Getpid()>>8&255, os.Getpid()&255)
	text := strings.ReplaceAll(order.AgentConfig, "HOST", host) + "data_dir: .\nhost: " + host
	cmd := exec.Command(p.agent, "--config", filepath.Join(dir, "agent.yaml"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := errors.Join(os.WriteFile(cmd.Args[2], []byte(text), 0o600), cmd.Start()); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "pid"), fmt.Append(nil, cmd.Process.Pid), 0o600)
}

func (p *processProvider) findAgent(name string) proc.ID {
	pid, _ := new(proc.Reader).ReadNumber(filepath.Join(p.root, name, "pid"))
	return proc.Identify(int(pid))
}

func (p *processProvider) List(_ context.Context, owner string) (machines []provider.Machine, _ error) {
	dirs, err := filepath.Glob(filepath.Join(p.root, owner+"-*"))
	for _, dir := range dirs {
		machines = append(machines, provider.Machine{Name: filepath.Base(dir), Down: !p.findAgent(filepath.Base(dir)).Alive()})
	}
	return machines, err
}

func (p *processProvider) Destroy(ctx context.Context, _, name string) error {
	dir := filepath.Join(p.root, name)
	return errors.Join(proc.Terminate(ctx, proc.ID{}, []proc.ID{p.findAgent(name)}, time.Second), agent.StopAll(ctx, dir),
		os.RemoveAll(dir))
}
