package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"panacea/cmd/panaceactl/internal/standalone"
	"panacea/controller/api"
	"panacea/internal/fleet"
)

func newRun() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run (--listen ADDR | --worker) [flags] -- COMMAND [ARG...]",
		Short: "Protect a service on this machine, with no config file",
		Long: `Start a controller and an agent, and run instances of COMMAND behind ADDR.

Each instance must listen on the port in its PORT variable; $(PORT) in an argument is replaced too.
With --worker the service has no port: its replacement starts first, and it then gets --stop-signal.
On SIGINT or SIGTERM, requests or jobs in flight are finished and everything is stopped.
If run is killed, the service keeps running, and the same command line adopts it.
What was learned is kept for the next run on this port, if that has the same command and working directory.`,
		Example: "  panaceactl run --listen :8080 --memory-limit 512MiB -- node server.js\n  panaceactl run --worker --memory-limit 1GiB -- rq worker",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("specify the service's command after --")
			}
			return nil
		},
	}
	var o standalone.Options
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&o.Listen, "listen", "", "the `address` that clients connect to, such as :8080")
	flags.BoolVar(&o.Worker, "worker", false, "the service has no port, like a Celery, RQ or Sidekiq worker")
	flags.StringVar(&o.HealthCommand, "health-command", "",
		"a shell `command` that exits with 0 while a worker is healthy (default: while it runs)")
	flags.StringVar(&o.StopSignal, "stop-signal", "", "the `signal` that stops an instance (default: TERM)")
	flags.DurationVar(&o.StopTimeout, "stop-timeout", 0,
		"the time from the stop signal to SIGKILL (default: 10s, or 30m with --worker)")
	flags.IntVar(&o.Active, "active", 1, "the number of active instances")
	flags.IntVar(&o.Standby, "standby", 1, "the number of standby instances")
	flags.TextVar(&o.MemoryLimit, "memory-limit", o.MemoryLimit,
		"each instance's memory limit, where no cgroup sets a lower one, as a `size` such as 512MiB")
	flags.StringVar(&o.Health, "health", "", "a `path` that returns 2xx when the service is ready (default: once the port accepts)")
	flags.StringVar(&o.HeapMetrics, "heap-metrics", "", "the `path` of the service's Prometheus metrics, to read its heap from")
	flags.DurationVar(&o.SLO, "slo", 0, "the objective for mean latency, such as 200ms")
	flags.StringVar(&o.Model, "model", "", "forecast with the model in this `file`, from 'panaceactl train'")
	flags.StringVar(&o.API, "api", "", "the API's `address` (default: a free loopback port)")
	flags.StringVar(&o.DataDir, "data-dir", "",
		"the `directory` for state, history and logs (default: ~/.local/state/panacea/run-PORT, or run-worker-HASH)")
	flags.Lookup("memory-limit").DefValue = ""
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.Command, o.Output, o.Notices = args, cmd.OutOrStdout(), cmd.ErrOrStderr()
		if err := o.Check(); err != nil {
			return exitError{err, exitUsage}
		}
		// Closing the terminal, or the pipe that reads our output, must not orphan the service.
		ctx, stop := withCancelOnSIGHUP(cmd.Context())
		defer stop()
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		o.Watch = func(ctx context.Context, client *api.Client, after uint64, notices io.Writer) {
			err := followEvents(ctx, client, api.EventQuery{}, after,
				func(event fleet.Event) error { return printEvent(notices, event) })
			if err != nil {
				fmt.Fprintln(notices, "panaceactl: events are no longer shown:", err)
			}
		}
		return standalone.Run(ctx, o)
	}
	return cmd
}

// withCancelOnSIGHUP returns a context that SIGHUP cancels. If SIGHUP is ignored, as under nohup, it installs no
// handler, because that would stop ignoring the signal.
func withCancelOnSIGHUP(ctx context.Context) (context.Context, context.CancelFunc) {
	if signal.Ignored(syscall.SIGHUP) {
		return context.WithCancel(ctx)
	}
	return signal.NotifyContext(ctx, syscall.SIGHUP)
}
