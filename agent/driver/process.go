package driver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"panacea/agent/proc"
	"panacea/internal/config"
)

// maxLaunchTicks bounds the time from preparing a command to the start of its process, even on a stalled
// machine. A session leader that started later is a daemon that the service spawned.
const maxLaunchTicks = int64(time.Minute / proc.Tick)

type processDriver struct {
	config      config.Process
	variables   []string
	logPath     string
	stopTimeout time.Duration
	stopMethod
}

func (p processDriver) Find(_ context.Context, last proc.ID) (Service, error) {
	if last.Alive() {
		return Service{Main: last}, nil
	}
	processes, err := proc.Tag(p.logPath).FindProcesses()
	for _, b := range processes {
		if b.Session == b.PID && b.Launched > last.Start && b.Start-b.Launched < maxLaunchTicks {
			return Service{Main: b.ID}, nil
		}
	}
	return Service{}, err
}

func (p processDriver) Start(ctx context.Context, last proc.ID) (Service, error) {
	// Workers that outlived an unrecorded run would hold the port.
	if err := p.KillOrphans(ctx, last, nil); err != nil {
		return Service{}, err
	}
	cmd, err := p.newCommand(proc.Tag(p.logPath), p.config.Command)
	if err != nil {
		return Service{}, err
	}
	defer redirectOutput(cmd, p.logPath)()
	id, err := proc.Start(cmd)
	if err != nil {
		return Service{}, err
	}
	return Service{Main: id}, cmd.Process.Release()
}

// newCommand prepares args to run with the service's user, directory and environment.
func (p processDriver) newCommand(tag proc.Tag, args []string) (*exec.Cmd, error) {
	credential, env, err := lookupUser(p.config.User)
	if err != nil {
		return nil, err
	}
	for name, value := range p.config.Env {
		env = append(env, name+"="+config.Expand(value, p.variables))
	}
	cmd := tag.Command(Expand(args, p.variables), append(env, p.variables...))
	cmd.Dir = config.Expand(p.config.Dir, p.variables)
	if _, err := os.Stat(cmd.Dir); err != nil { // exec's error would name the program instead
		return nil, fmt.Errorf("working directory: %w", err)
	}
	cmd.SysProcAttr.Credential = credential
	return cmd, nil
}

// NewHookCommand prepares args to inspect the run of instance whose main process is pid.
func NewHookCommand(instance config.Instance, tag proc.Tag, args []string, pid int) (*exec.Cmd, error) {
	p := processDriver{
		config:    config.Process{Dir: "."},
		variables: append(instance.Variables(), "PANACEA_PID="+strconv.Itoa(pid)),
	}
	if instance.Process != nil {
		p.config = *instance.Process
	} else if instance.Commands != nil {
		p.config.Dir = instance.Commands.Dir
	}
	return p.newCommand(tag, args)
}

// lookupUser returns the credential and environment to run as the user name, or nil for the agent's own
// user.
func lookupUser(name string) (*syscall.Credential, []string, error) {
	if name == "" {
		return nil, nil, nil
	}
	account, err := user.Lookup(name)
	if err != nil || account.Uid == strconv.Itoa(os.Getuid()) {
		return nil, nil, err
	}
	groups, err := account.GroupIds()
	if err != nil {
		return nil, nil, fmt.Errorf("groups of %s: %w", name, err)
	}
	parseID := func(id string) uint32 {
		n, _ := strconv.ParseUint(id, 10, 32) // os/user guarantees decimal IDs on POSIX
		return uint32(n)
	}
	credential := &syscall.Credential{Uid: parseID(account.Uid), Gid: parseID(account.Gid)}
	for _, group := range groups {
		credential.Groups = append(credential.Groups, parseID(group))
	}
	return credential, []string{"HOME=" + account.HomeDir, "USER=" + name, "LOGNAME=" + name}, nil
}

func (p processDriver) Stop(ctx context.Context, request StopRequest) (bool, error) {
	processes, err := proc.Tag(p.logPath).FindProcesses()
	if err != nil {
		return false, err
	}
	for _, tagged := range processes {
		request.Processes = append(request.Processes, tagged.ID)
	}
	return p.stopTree(ctx, request)
}

// KillOrphans waits at most one second before SIGKILL, since the orphans have no main process and delay
// the next run.
func (p processDriver) KillOrphans(ctx context.Context, main proc.ID, known []proc.ID) error {
	p.stopMethod = stopMethod{signal: unix.SIGTERM}
	_, err := p.Stop(ctx, StopRequest{Main: main, Processes: known, Timeout: min(p.stopTimeout, time.Second)})
	return err
}

func (p processDriver) Exit(_ context.Context, main proc.ID) Exit {
	if main.PID == 0 || proc.Identify(main.PID).PID != 0 {
		return Exit{}
	}
	// This fails for an adopted process, whose status goes to its new parent.
	var status unix.WaitStatus
	if pid, _ := unix.Wait4(main.PID, &status, unix.WNOHANG, nil); pid != main.PID {
		return Exit{}
	}
	if status.Signaled() {
		return Exit{Known: true, Signal: status.Signal()}
	}
	return Exit{Known: true, Status: status.ExitStatus()}
}
