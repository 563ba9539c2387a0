package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	"panacea/internal/config"
	"panacea/internal/lab"
)

func newInject() *cobra.Command {
	memory, threads := lab.MemoryInjector(0), lab.ThreadInjector(0)
	var limit, smallest, largest config.Size
	var seed uint64
	var crash bool
	cmd := &cobra.Command{
		Use:   "inject [--memory SIZE] [--threads N] [-- COMMAND [ARG...]]",
		Short: "Leak memory or threads at random, up to a limit",
		Long: "Leak memory or threads at random, up to a limit, and hold them until stopped.\n\n" +
			"Without a command it ages the machine. A command is run as its child, so an agent counts\n" +
			"the leak as the service's own. Waits are exponential, with a mean resampled for each leak.",
		Example: "  panacea-lab inject --memory 512MiB --crash -- node server.js",
		RunE: func(cmd *cobra.Command, command []string) error {
			memory.Limit, memory.MinAmount, memory.MaxAmount = int64(limit), int64(smallest), int64(largest)
			var injectors []lab.Injector
			for _, injector := range []lab.Injector{memory, threads} {
				if injector.Limit == 0 {
					continue
				}
				if err := injector.Check(); err != nil {
					return fmt.Errorf("%s: %w", injector.Fault, err)
				}
				injectors = append(injectors, injector)
			}
			if len(injectors) == 0 {
				return errors.New("no limit: set --memory, --threads or both")
			}
			if !cmd.Flags().Changed("seed") {
				seed = rand.Uint64()
			}
			return runInjectors(cmd.Context(), injectors, seed, crash, command)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.TextVar(&limit, "memory", limit, "leak memory, up to this total `size`")
	flags.TextVar(&smallest, "memory-min", config.Size(memory.MinAmount), "`size` of the smallest leak")
	flags.TextVar(&largest, "memory-max", config.Size(memory.MaxAmount), "`size` of the largest leak")
	flags.DurationVar(&memory.MinWait, "memory-min-wait", memory.MinWait, "shortest mean wait between memory leaks")
	flags.DurationVar(&memory.MaxWait, "memory-max-wait", memory.MaxWait, "longest mean wait between memory leaks")
	flags.Int64Var(&threads.Limit, "threads", 0, "leak threads, up to this total count")
	flags.DurationVar(&threads.MinWait, "threads-min-wait", threads.MinWait, "shortest mean wait between threads")
	flags.DurationVar(&threads.MaxWait, "threads-max-wait", threads.MaxWait, "longest mean wait between threads")
	flags.BoolVar(&crash, "crash", false, "at a limit, kill the command and exit with status 1")
	flags.Uint64Var(&seed, "seed", 0, "the random seed, for reproducible leaks (default random)")
	return cmd
}

func runInjectors(ctx context.Context, injectors []lab.Injector, seed uint64, crash bool, command []string) error {
	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	for i, injector := range injectors {
		go func() {
			err := injector.Run(running, rand.New(rand.NewPCG(seed, uint64(i))), func(total int64) {
				slog.Info("leaked", "fault", injector.Fault, "total", total, "limit", injector.Limit)
			})
			if err == nil && crash {
				err = fmt.Errorf("%w of %s", lab.ErrLimit, injector.Fault)
			}
			if err != nil {
				end(err)
			}
		}()
	}
	var err error
	if len(command) == 0 {
		<-running.Done()
	} else {
		child := exec.CommandContext(running, command[0], command[1:]...)
		child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
		child.Cancel = func() error {
			if ctx.Err() != nil {
				return child.Process.Signal(syscall.SIGTERM)
			}
			return child.Process.Kill()
		}
		err = child.Run()
	}
	switch {
	case ctx.Err() != nil:
		return nil
	case running.Err() != nil:
		return context.Cause(running)
	}
	return err
}
