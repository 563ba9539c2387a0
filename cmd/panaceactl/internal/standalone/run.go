package standalone

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"panacea/agent"
	"panacea/controller/api"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/logfile"
	"panacea/internal/sleep"
)

const (
	pollInterval = 50 * time.Millisecond
	hintInterval = 10 * time.Second
	// abortPromptDelay is the shutdown time after which Ctrl-C aborts. Some wrappers send each signal twice.
	abortPromptDelay = 2 * time.Second
	// After maxFailedStarts starts per instance with none healthy, the command is considered invalid.
	maxFailedStarts = 3
)

// Run protects the service until ctx ends, and then drains and stops everything.
func Run(ctx context.Context, o Options) (err error) {
	dir, err := o.resolveDataDir()
	if err != nil {
		return err
	}
	lock, err := lockDir(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	printing, stopPrinting := context.WithCancel(context.Background())
	var printers, noticeWriter sync.WaitGroup
	var progress atomic.Int64
	// Nothing below waits for a reader of stdout or stderr.
	notices, stderr := newQueuedWriter(), console{o.Notices, &progress}
	noticeWriter.Go(func() { notices.copyTo(stderr) })
	o.Output, o.Notices = console{o.Output, &progress}, notices
	defer waitWhileProgressing(func() {
		stopPrinting()
		printers.Wait()
		notices.close()
		noticeWriter.Wait()
	}, &progress)

	controllerChild, agentChild := newChild("panacea-controller", dir, controllerFile,
		o.Notices), newChild("panacea-agent", dir, agentFile, o.Notices)
	controllerChild.env = []string{api.UnderRunVariable + "=1"}
	// The agent is always replaced, so that new runs inherit this process's environment. Services outlive it.
	agentChild.terminate(syscall.SIGTERM, syscall.SIGKILL)
	var crashes uint64
	adopted, serviceChanged := canAdopt(o, dir, controllerChild), hasServiceChanged(dir, o.Command)
	if adopted {
		fmt.Fprintln(o.Notices, "Adopting the instances that an earlier run left running.")
	} else if crashes, err = resetSite(o, dir, controllerChild); err != nil {
		return err
	}
	tails, daemonTails := newInstanceTails(dir, o.Active+o.Standby), []*tail{newTail("", controllerChild.logPath),
		newTail("", agentChild.logPath)}
	printers.Go(func() { followLogs(printing, tails, o.Output) })
	printers.Go(func() { followLogs(printing, daemonTails, o.Notices) })
	printers.Go(func() { rotateDaemonLogs(printing, controllerChild, agentChild) })

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	controllerUp, markControllerUp := context.WithCancel(context.Background())
	defer markControllerUp()
	stopController := controllerChild.supervise(controllerUp, func(err error) { fail(startError{err}) })
	client, lastEvent, err := waitForController(ctx, dir)
	if err == nil && serviceChanged {
		if _, err = api.Call(ctx, client, api.Forget,
			api.Command{Reason: "`run` has a different command or working directory than the previous run"}); err != nil {
			fail(startError{err})
		}
	}
	if err != nil {
		stopController()
		return getStartError(ctx)
	}
	markControllerUp()
	printers.Go(func() { o.Watch(printing, client, lastEvent, o.Notices) })
	agentUp, markAgentUp := context.WithCancel(context.Background())
	defer markAgentUp()
	stopAgent := agentChild.supervise(agentUp, func(err error) { fail(startError{err}) })
	if err := waitForService(ctx, o, client, markAgentUp); err != nil {
		fail(startError{err})
	}
	<-ctx.Done()
	if getStartError(ctx) == nil {
		fmt.Fprintf(o.Notices, "Finishing %s in flight, then stopping.\n", o.describeWork())
	}
	stopPrompt := promptForAbort(o.Notices, "Requests are still open. Press Ctrl-C to abort them.",
		func() { controllerChild.terminate(syscall.SIGKILL) })
	stopController()
	stopPrompt()
	stopAgent()
	if err = getStartError(ctx); err != nil && !adopted {
		err = errors.Join(err, restoreCrashCount(dir, o.Notices, crashes))
	}
	return errors.Join(err, stopServices(dir, o.Notices), os.Remove(filepath.Join(dir, api.URLFile)))
}

// promptForAbort prints prompt after abortPromptDelay, and then calls abort on SIGINT, to end the wait for
// streams, long requests and jobs.
func promptForAbort(notices io.Writer, prompt string, abort func()) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		if !sleep.For(ctx, abortPromptDelay) {
			return
		}
		interrupted, release := signal.NotifyContext(ctx, os.Interrupt)
		defer release()
		fmt.Fprintln(notices, prompt)
		<-interrupted.Done()
		if ctx.Err() == nil {
			abort()
		}
	}()
	return stop
}

// A startError is the cancellation cause of a run that failed to start, as opposed to one that was stopped.
type startError struct{ error }

func getStartError(ctx context.Context) error {
	if failed, ok := errors.AsType[startError](context.Cause(ctx)); ok {
		return failed.error
	}
	return nil
}

func lockDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the data directory: %w: choose another with --data-dir", err)
	}
	lock, err := os.OpenFile(filepath.Join(dir, "run.lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the data directory: %w", err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("another `panaceactl run` is using %s: stop it, or set a different --listen or --data-dir", dir), lock.Close())
	}
	return lock, nil
}

// resetSite stops the processes that a killed earlier run left running, and writes new configs. It returns
// the pool's crash count.
func resetSite(o Options, dir string, controller childProcess) (crashCount uint64, err error) {
	controller.terminate(syscall.SIGTERM, syscall.SIGKILL)
	if err := stopServices(dir, o.Notices); err != nil {
		return 0, err
	}
	if crashCount, err = deleteStoredInstances(dir, o.Notices); err != nil {
		return 0, err
	}
	return crashCount, writeConfigs(o, dir)
}

// stopServices waits up to each instance's stop_timeout.
func stopServices(dir string, notices io.Writer) error {
	dataDir := filepath.Join(dir, agentDir)
	defer promptForAbort(notices, "The service is still stopping. Press Ctrl-C to kill it.", func() {
		if err := agent.KillAll(context.Background(), dataDir); err != nil {
			fmt.Fprintln(notices, "panaceactl: kill the service:", err)
		}
	})()
	return agent.StopAll(context.Background(), dataDir)
}

func newInstanceTails(dir string, count int) (tails []*tail) {
	for index := range count {
		name := formatInstanceName(index)
		tails = append(tails, newTail(name+" | ", config.InstanceLog(filepath.Join(dir, agentDir), name)))
	}
	return tails
}

func (o Options) describeWork() string {
	if o.Worker {
		return "jobs"
	}
	return "requests"
}

func rotateDaemonLogs(ctx context.Context, daemons ...childProcess) {
	for sleep.For(ctx, time.Second) {
		for _, daemon := range daemons {
			_ = logfile.Rotate(daemon.logPath, int64(config.DefaultLogSize)) // retried in the next iteration
		}
	}
}

func waitForController(ctx context.Context, dir string) (*api.Client, uint64, error) {
	for {
		if client, err := api.NewClient(api.Access{DataDir: dir}); err == nil {
			if page, err := api.Call(ctx, client, api.GetEvents, api.EventQuery{Limit: 1}); err == nil {
				return client, page.Next, nil
			}
		}
		if !sleep.For(ctx, pollInterval) {
			return nil, 0, ctx.Err()
		}
	}
}

// waitForService returns nil once the pool is serving or ctx is canceled, and an error if the service cannot
// start.
func waitForService(ctx context.Context, o Options, client *api.Client, agentIsUp func()) error {
	nextHint, hint := time.Now().Add(hintInterval), ""
	runs := map[fleet.RunID]bool{}
	for sleep.For(ctx, pollInterval) {
		status, err := api.Call(ctx, client, api.GetStatus, api.PoolQuery{})
		if err != nil {
			continue
		}
		pool := status.Pools[0]
		reported := slices.DeleteFunc(pool.Instances, func(i api.InstanceStatus) bool { return !i.Reporting })
		for _, inst := range reported {
			agentIsUp()
			runs[inst.Run] = true
		}
		switch {
		case pool.Serving > 0 && len(reported) > 0 && o.Worker:
			fmt.Fprintf(o.Notices, "The worker is running. `panaceactl status` shows the instances; "+
				"`panaceactl dashboard` prints the dashboard's address (%s).\n", client.URL)
			return nil
		case pool.Serving > 0 && len(reported) > 0:
			fmt.Fprintf(o.Notices, "Serving on %s. `panaceactl status` shows the instances; "+
				"`panaceactl dashboard` prints the dashboard's address (%s).\n", o.Listen, client.URL)
			return nil
		case len(runs) > maxFailedStarts*(o.Active+o.Standby) && o.Worker:
			return errors.New("the worker keeps exiting before it is healthy: see its output above; it must stay in the foreground")
		case len(runs) > maxFailedStarts*(o.Active+o.Standby):
			return errors.New("the service keeps exiting before it is healthy: see its output above; " +
				"it must stay in the foreground and listen on $PORT")
		case time.Now().After(nextHint) && len(reported) > 0:
			nextHint = time.Now().Add(hintInterval)
			if latest := diagnoseInstance(reported[0]); latest != hint {
				hint = latest
				fmt.Fprintf(o.Notices, "Still waiting for %s: %s\n", reported[0].ID, hint)
			}
		}
	}
	return nil
}
