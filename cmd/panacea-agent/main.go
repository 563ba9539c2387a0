// Command panacea-agent monitors one machine's services for a Panacea controller.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"

	"panacea/agent"
	"panacea/internal/config"
	"panacea/internal/daemon"
)

func main() {
	// By default the runtime takes memory for each of the machine's processors, wakes a second one
	// at every timer, and lets a heap of one megabyte reach four.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(50)
	if len(os.Args) == 3 && os.Args[1] == agent.RotateLogsCommand {
		agent.RotateLogs(context.Background(), os.Args[2])
		return
	}
	os.Exit(daemon.Main("panacea-agent", config.DefaultAgentFile, func(ctx context.Context, env daemon.Env) error {
		return agent.Serve(ctx, env.ConfigFile, env.Reloads, env.Logger)
	}))
}
