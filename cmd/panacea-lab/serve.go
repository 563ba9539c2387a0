package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"panacea/internal/config"
	"panacea/internal/lab"
	"panacea/internal/sleep"
)

func newServe() *cobra.Command {
	var service lab.Service
	var host, port, fault, perRequest, perSecond, limit string
	var startDelay time.Duration
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a web service that ages, and crashes at its limit",
		Long: "Run a web service that ages, and crashes at its limit.\n\n" +
			"Amounts are sizes for memory and warm-up, counts for threads and fds, and durations for slow.\n" +
			"warm-up is healthy: it fills a cache of half the limit, and levels off.",
		Example: "  PORT=9000 panacea-lab serve --leak memory --per-request 64KiB --limit 128MiB\n" +
			"  PORT=9000 panacea-lab serve --service-time 20ms --workers 2   # 100 requests a second at most",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			service.Fault = lab.Fault(fault)
			err := errors.Join(
				parseAmount(&service.PerRequest, service.Fault, "--per-request", perRequest),
				parseAmount(&service.PerSecond, service.Fault, "--per-second", perSecond),
				parseAmount(&service.Limit, service.Fault, "--limit", limit))
			if err != nil {
				return err
			}
			if (service.Fault == lab.NoFault) != (service.PerRequest+service.PerSecond == 0) {
				return errors.New("--leak and one of --per-request or --per-second must be set together")
			}
			port = cmp.Or(port, os.Getenv("PORT"))
			if port == "" {
				return errors.New("no port: set PORT or --port")
			}
			service.Name = cmp.Or(service.Name, port)
			service.Ledger = cmp.Or(service.Ledger, os.Getenv("LEDGER"))
			if !sleep.For(cmd.Context(), startDelay) {
				return nil
			}
			listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
			if err != nil {
				return err
			}
			return service.Serve(cmd.Context(), listener)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&host, "host", "127.0.0.1", "address to listen on")
	flags.StringVar(&port, "port", "", "port to listen on (default $PORT)")
	flags.StringVar(&service.Name, "name", "", "name to send in "+lab.NameHeader+" (default the port)")
	flags.StringVar(&fault, "leak", string(lab.NoFault), "memory, threads, fds, slow, warm-up or none")
	flags.StringVar(&perRequest, "per-request", "", "`amount` that each request leaks")
	flags.StringVar(&perSecond, "per-second", "", "`amount` that leaks each second")
	flags.StringVar(&limit, "limit", "", "`amount` at which the process crashes; every leak needs one")
	flags.DurationVar(&service.ServiceTime, "service-time", 0, "how long each request sleeps")
	flags.IntVar(&service.Workers, "workers", 0, "maximum number of concurrent requests (default no limit)")
	flags.DurationVar(&service.IdleTimeout, "idle-timeout", 0, "close connections idle for this long (default never)")
	flags.DurationVar(&startDelay, "start-delay", 0, "wait this long before listening")
	flags.StringVar(&service.Ledger, "ledger", "", "`file` to append each request's id to (default $LEDGER)")
	return cmd
}

// parseAmount reads text in the unit that the fault is measured in.
func parseAmount(amount *float64, fault lab.Fault, flag, text string) error {
	if text == "" {
		return nil
	}
	var err error
	switch fault {
	case lab.Slow:
		var delay config.Duration
		err = delay.UnmarshalText([]byte(text))
		*amount = float64(delay) / float64(time.Millisecond)
	case lab.Threads, lab.FDs:
		if *amount, err = strconv.ParseFloat(text, 64); err != nil || !(*amount >= 0) {
			err = fmt.Errorf("%q is not a count: write it like 200 or 0.05", text)
		}
	default:
		var size config.Size
		err = size.UnmarshalText([]byte(text))
		*amount = float64(size)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}
