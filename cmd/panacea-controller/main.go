// Command panacea-controller runs one site.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"panacea/controller"
	"panacea/internal/config"
	"panacea/internal/daemon"
	"panacea/lb/handover"
)

// shutdownTimeout is how long requests in flight may take once the controller is told to stop.
const shutdownTimeout = 30 * time.Second

func main() { os.Exit(daemon.Main("panacea-controller", config.DefaultControllerFile, run)) }

func run(ctx context.Context, env daemon.Env) error {
	upgrades := make(chan os.Signal, 1)
	signal.Notify(upgrades, syscall.SIGUSR2)
	go daemon.ConfigureGC(ctx)
	site, err := start(env)
	if err != nil {
		return err
	}
	env.Ready()
	for {
		select {
		case <-env.Reloads:
			cfg, err := config.LoadController(env.ConfigFile)
			if err == nil {
				err = site.Reload(cfg)
			}
			if err != nil {
				site.Warn("the old config stays in force: " + err.Error())
			}
		case <-upgrades:
			var successor *handover.Successor
			if site, successor, err = site.Upgrade(); err != nil {
				return err
			}
			if successor != nil {
				env.Notify(fmt.Sprint("MAINPID=", successor.PID()))
				// Forward signals that arrived before the handover, possibly after the successor read its files.
				for _, pending := range []<-chan os.Signal{env.Reloads, upgrades} {
					if len(pending) > 0 {
						successor.Signal(<-pending)
					}
				}
				site.Retire(ctx, successor, shutdownTimeout)
				return nil
			}
		case <-ctx.Done():
			env.Notify(systemd.SdNotifyStopping)
			ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
			defer cancel()
			return site.Shutdown(ctx)
		}
	}
}

// start loads the config and starts the controller, taking over from a predecessor during an upgrade.
func start(env daemon.Env) (site *controller.Controller, err error) {
	predecessor, err := handover.Inherit()
	if err != nil {
		return nil, err
	}
	cfg, err := config.LoadController(env.ConfigFile)
	if predecessor != nil {
		defer func() { predecessor.Started(err) }()
		if err == nil {
			err = predecessor.Prepared()
		}
	}
	if err != nil {
		return nil, err
	}
	return controller.Start(controller.Options{Config: cfg, Logger: env.Logger, Predecessor: predecessor})
}
