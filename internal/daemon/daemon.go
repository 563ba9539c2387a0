// Package daemon has the startup code shared by the agent and the controller: flags, logging, signals
// and systemd notifications.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/pflag"

	"panacea/internal/config"
	"panacea/internal/version"
)

// Env is a daemon's startup environment.
type Env struct {
	ConfigFile string
	Logger     *slog.Logger
	// Reloads receives a value for each SIGHUP.
	Reloads <-chan os.Signal
}

// Ready tells systemd, if it is listening, that the daemon has started.
func (e Env) Ready() { e.Notify(systemd.SdNotifyReady) }

// Notify sends a state to systemd, if it is listening.
func (e Env) Notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		e.Logger.Warn("notify systemd", "error", err)
	}
}

// Main parses the command line and calls run, whose context ends on SIGINT or SIGTERM.
// It returns the exit code.
func Main(name, defaultConfig string, run func(context.Context, Env) error) int {
	flags := pflag.NewFlagSet(name, pflag.ContinueOnError)
	configFile := flags.String("config", defaultConfig, "the YAML config `file` (or PANACEA_CONFIG)")
	level := flags.String("log-level", "info", "debug, info, warn or error (or PANACEA_LOG_LEVEL)")
	format := flags.String("log-format", "text", "text or json (or PANACEA_LOG_FORMAT)")
	showVersion := flags.Bool("version", false, "print the version and exit")
	flags.VisitAll(func(f *pflag.Flag) {
		value := os.Getenv("PANACEA_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_")))
		if value != "" && f.Value.Type() == "string" {
			_ = f.Value.Set(value) // a string flag takes any value
		}
	})
	err := flags.Parse(os.Args[1:])
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q: name the config file with --config", flags.Arg(0))
	}
	log, logErr := newLogger(*level, *format)
	err = errors.Join(err, logErr)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		return 0
	case err != nil:
		fmt.Fprintf(os.Stderr, "%s: %v\nSee '%[1]s --help'.\n", name, err)
		return 2
	case *showVersion:
		fmt.Println(name, "version", version.Version)
		return 0
	}
	for _, warning := range config.FindUnknownVariables(os.Environ()) {
		log.Warn(warning)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	// A closed log pipe must not kill the daemon. signal.Ignore is avoided because children would
	// inherit it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if err := run(ctx, Env{ConfigFile: *configFile, Logger: log, Reloads: reloads}); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		return 1
	}
	return 0
}

func newLogger(level, format string) (*slog.Logger, error) {
	var threshold slog.Level
	if threshold.UnmarshalText([]byte(level)) != nil {
		return nil, fmt.Errorf("log level %q: use debug, info, warn or error", level)
	}
	options := &slog.HandlerOptions{Level: threshold}
	switch format {
	case "text":
		return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
	}
	return nil, fmt.Errorf("log format %q: use text or json", format)
}
