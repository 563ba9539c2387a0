package standalone

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"panacea/controller/store"
	"panacea/internal/config"
	"panacea/rejuvenation"
)

// hasServiceChanged reports whether the last run in dir had another command or working directory. The
// default dir is named after the port, which unrelated services use in turn.
func hasServiceChanged(dir string, command []string) bool {
	last, err := config.LoadAgent(filepath.Join(dir, agentFile))
	if err != nil || last.Instances[0].Process == nil {
		return false
	}
	workDir, _ := os.Getwd() // configure reports the failure
	return last.Instances[0].Process.Dir != workDir || !slices.Equal(last.Instances[0].Process.Command, command)
}

// deleteStoredInstances deletes the previous run's stopped instances, so that they do not count as crashed and
// their drains and backoff do not carry over. It keeps events and history, and returns the crash count.
func deleteStoredInstances(dir string, notices io.Writer) (crashes uint64, err error) {
	err = updateStoredPool(dir, notices, func(poolState *rejuvenation.PoolState) {
		poolState.Backoff, poolState.Override, crashes = rejuvenation.Backoff{}, rejuvenation.Override{}, poolState.Crashes
	})
	return crashes, err
}

// restoreCrashCount restores the pool's crash count, because failed starts of a mistyped command are not
// service crashes.
func restoreCrashCount(dir string, notices io.Writer, crashes uint64) error {
	return updateStoredPool(dir, notices, func(poolState *rejuvenation.PoolState) { poolState.Crashes = crashes })
}

// updateStoredPool deletes the pool's instances and applies update to its stored state. The controller must be
// stopped.
func updateStoredPool(dir string, notices io.Writer, update func(*rejuvenation.PoolState)) (err error) {
	state, err := store.Open(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, state.Close()) }()
	for _, repair := range state.Repairs {
		fmt.Fprintln(notices, "panaceactl:", repair)
	}
	poolState, instances, err := state.LoadPool(poolName)
	if err != nil {
		return err
	}
	update(&poolState)
	changes := rejuvenation.Changes{State: poolState}
	for _, inst := range instances {
		changes.RemovedIDs = append(changes.RemovedIDs, inst.ID)
	}
	return state.SavePool(poolName, changes)
}
