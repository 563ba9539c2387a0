package agent

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"panacea/internal/agentclient"
	"panacea/internal/config"
	"panacea/internal/loopback"
	"panacea/internal/version"
	"panacea/internal/wire"
	"panacea/overlay/site"
)

// Serve runs the agent configured at path, connected to its controller, until ctx ends. It reloads the
// file for each signal on reloads.
func Serve(ctx context.Context, path string, reloads <-chan os.Signal, log *slog.Logger) error {
	cfg, err := config.LoadAgent(path)
	if err != nil {
		return err
	}
	a, err := Open(cfg.DataDir, log)
	if err != nil {
		return err
	}
	if pipe, err := startStandbyRotator(a.store.dir); err == nil {
		defer pipe.Close() // after a.Close, so that the rotator finds data_dir unlocked
	} else if !errors.Is(err, fs.ErrNotExist) { // in an image without /bin/sh, services exit with the agent
		log.Warn("logs will not be rotated while the agent is down", "error", err)
	}
	defer a.Close()
	connected := make(chan struct{}, 1)
	overlayAgent := site.NewAgent(cfg, log)
	link, err := agentclient.Open(agentclient.Options{
		Config: cfg.Link, Name: cfg.Name, Dir: cfg.DataDir, Logger: log, OnCommand: a.HandleCommand,
		Dial: overlayAgent.Dialer(), OnOverlaySeed: overlayAgent.SetControllerSeed,
		OnConnect: func() {
			select {
			case connected <- struct{}{}:
			default:
			}
		},
	})
	if err != nil {
		return err
	}
	stopOverlay := overlayAgent.Start(link.Identity)
	defer func() {
		link.Close() // first, since its last report may need the overlay
		stopOverlay()
	}()
	if cfg.MetricsListen != "" {
		server, err := a.serveMetrics(cfg, func() bool { return link.Status().Connected })
		if err != nil {
			return err
		}
		defer server.Close()
	}

	log.Info("agent started", "name", cfg.Name, "version", version.Version, "instances", len(cfg.ExpandInstances()))
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() {
		a.Run(ctx, cfg.ExpandInstances(), func(report wire.Report) {
			link.Publish(report)
			overlayAgent.PublishReport(report)
		})
	})
	workers.Go(func() { a.trackHost(ctx, cfg, connected) })
	workers.Go(func() { runWatchdog(ctx, a.Healthy) })
	for {
		notifySystemd(daemon.SdNotifyReady)
		select {
		case <-reloads:
			notifySystemd(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
			a.reloadFile(ctx, path, cfg)
		case <-ctx.Done():
			notifySystemd(daemon.SdNotifyStopping)
			log.Info("agent stopping; services keep running")
			return nil
		}
	}
}

func (a *Agent) reloadFile(ctx context.Context, path string, running config.Agent) {
	next, err := config.LoadAgent(path)
	if err != nil {
		a.log.Error("keeping the old config", "error", err)
		return
	}
	a.Reload(ctx, next.ExpandInstances())
	a.log.Info("config reloaded", "instances", len(next.ExpandInstances()))
	next.Instances, next.Token = running.Instances, running.Token
	if !reflect.DeepEqual(next, running) {
		a.log.Warn("changes outside `instances` take effect when the agent restarts")
	}
}

// trackHost detects the machine's address at each connection, since DHCP may change it.
func (a *Agent) trackHost(ctx context.Context, cfg config.Agent, connected <-chan struct{}) {
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case <-connected:
		case <-retry:
		case <-ctx.Done():
			return
		}
		if host, err := detectHost(ctx, cfg); err == nil {
			a.SetHost(host)
		} else {
			a.log.Error("cannot detect this machine's address: set `host` in the config", "error", err)
			retry = time.After(10 * time.Second)
		}
	}
}

func detectHost(ctx context.Context, cfg config.Agent) (string, error) {
	if cfg.Host != "" {
		return cfg.Host, nil
	}
	peer := cfg.Controller
	if cfg.NATS != nil {
		server, err := url.Parse(cfg.NATS.URLs[0])
		if err != nil {
			return "", errors.Unwrap(err) // the wrapper quotes the URL, and so its password
		}
		peer = net.JoinHostPort(server.Hostname(), "4222")
	}
	// Connecting a UDP socket selects a route and sends nothing. IPv4 is preferred, as more services
	// listen on it.
	conn, err := new(net.Dialer).DialContext(ctx, "udp4", peer)
	if err != nil {
		conn, err = new(net.Dialer).DialContext(ctx, "udp6", peer)
	}
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if ip := conn.LocalAddr().(*net.UDPAddr).IP; !ip.IsLoopback() {
		return ip.String(), nil
	}
	return loopback.Host, nil
}

// notifySystemd sends state to systemd. It does nothing if systemd did not start the agent.
func notifySystemd(state string) { _, _ = daemon.SdNotify(false, state) }

func runWatchdog(ctx context.Context, healthy func() bool) {
	interval, _ := daemon.SdWatchdogEnabled(false)
	for ticks := time.Tick(interval / 3); ; { // never ticks without a watchdog
		select {
		case <-ticks:
			if healthy() {
				notifySystemd(daemon.SdNotifyWatchdog)
			}
		case <-ctx.Done():
			return
		}
	}
}
