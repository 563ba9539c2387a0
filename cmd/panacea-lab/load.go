package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"panacea/internal/lab"
)

var mixes = map[string][]lab.Kind{"get": {{}}, "get-post": lab.GetAndPost, "full": lab.FullMix}

func newLoad() *cobra.Command {
	load := lab.Load{AnyService: true}
	var mix string
	var rate, peak float64
	var period time.Duration
	var asJSON bool
	var ledgers []string
	cmd := &cobra.Command{
		Use:   "load URL",
		Short: "Send requests to a service, and count failed and duplicated requests",
		Long: "Send requests to a service, and count failed and duplicated requests.\n\n" +
			"A request fails unless its first attempt gets a complete response with a status below 400.\n" +
			"A response from `panacea-lab serve` must also match the request.",
		Example: "  panacea-lab load http://127.0.0.1:8080/ --rate 200 --duration 1m --ledger ids.txt",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			load.URL = args[0]
			switch {
			case !(rate >= 0) || !(peak >= 0) || period <= 0:
				return errors.New("--rate and --peak cannot be negative, and --period must be positive")
			case peak > 0:
				load.Rate = func(elapsed time.Duration) float64 {
					return rate + (peak-rate)*(1-math.Cos(2*math.Pi*elapsed.Seconds()/period.Seconds()))/2
				}
			case rate > 0:
				load.Rate = lab.Steady(rate)
			}
			load.Mix = mixes[mix]
			if load.Mix == nil {
				return fmt.Errorf("unknown mix %q: use get, get-post or full", mix)
			}
			traffic, err := load.Start(cmd.Context())
			if err != nil {
				return err
			}
			return printLoadResult(cmd, traffic, ledgers, asJSON)
		},
	}
	flags := cmd.Flags()
	flags.DurationVar(&load.Duration, "duration", 10*time.Second, "how long to send for")
	flags.IntVar(&load.Requests, "requests", 1_000_000, "maximum number of requests to send")
	flags.Float64Var(&rate, "rate", 100, "requests per second; 0 is unthrottled")
	flags.Float64Var(&peak, "peak", 0, "oscillate between --rate and this rate")
	flags.DurationVar(&period, "period", time.Minute, "period of the oscillation")
	flags.IntVar(&load.Concurrency, "concurrency", 64, "maximum number of requests in flight")
	flags.IntVar(&load.BodySize, "body", 1024, "`bytes` in each POST")
	flags.DurationVar(&load.Timeout, "timeout", 30*time.Second, "timeout of each request")
	flags.StringVar(&mix, "mix", "get", "get, get-post, or full, which adds HTTP/2, streams from URL/stream and WebSockets at URL/socket")
	flags.StringArrayVar(&ledgers, "ledger", nil, "the services' ledger `file`, to find repeated requests; may be repeated")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printLoadResult(cmd *cobra.Command, traffic *lab.Traffic, ledgers []string, asJSON bool) error {
	summary := struct {
		lab.Result
		*lab.Audit
	}{Result: traffic.Wait()}
	text := summary.String()
	var problem error
	if summary.Failed > 0 {
		problem = fmt.Errorf("%d requests failed", summary.Failed)
	}
	if len(ledgers) > 0 {
		audit, err := traffic.Audit(ledgers...)
		problem = errors.Join(problem, err)
		if err == nil {
			summary.Audit = &audit
			text += fmt.Sprintf("; %d repeated", audit.Repeated)
		}
		if audit != (lab.Audit{}) {
			problem = errors.Join(problem, fmt.Errorf("%d requests were repeated, and %d are in no ledger",
				audit.Repeated, audit.Unrecorded))
		}
	}
	if asJSON {
		return errors.Join(problem, json.NewEncoder(cmd.OutOrStdout()).Encode(summary))
	}
	fmt.Fprintln(cmd.OutOrStdout(), text)
	return problem
}
