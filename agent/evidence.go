package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"panacea/agent/driver"
	"panacea/agent/proc"
	"panacea/internal/config"
	"panacea/internal/sleep"
)

const (
	maxCaptureCount = 100
	// diskReserve is the number of bytes that a hook must leave free for the services.
	diskReserve = 64 << 20
	hookLogName = "hook.log"
)

// captureNamePattern matches the only directories that are ever deleted, since evidence.dir may have
// other content.
var captureNamePattern = regexp.MustCompile(`^\d{8}T\d{6}\.\d{3}Z-\d+$`)

// An evidenceDir has one capture directory for each rejuvenation of an instance.
type evidenceDir struct {
	path    string
	maxSize int64
}

func (in *instance) newEvidenceDir(instance config.Instance) evidenceDir {
	root := cmp.Or(instance.Evidence.Dir, filepath.Join(in.store.dir, "evidence"))
	return evidenceDir{filepath.Join(root, in.name), int64(instance.Evidence.MaxSize)}
}

// collectEvidence runs the evidence hook. It delays the command by at most evidence.timeout.
func (in *instance) collectEvidence(ctx context.Context) {
	state := in.snapshot()
	if state.config.Evidence == nil {
		return
	}
	directory := state.Evidence
	if directory == "" && state.mainProcess().Alive() {
		dir := in.newEvidenceDir(state.config)
		name := fmt.Sprintf("%s-%d", time.Now().UTC().Format("20060102T150405.000Z"), state.Run.PID)
		directory = filepath.Join(dir.path, name)
		in.updateAndPersist(func(state *instanceState) { state.Evidence = directory })
		if err := dir.runHook(ctx, state, directory); err != nil {
			in.log.Warn("the evidence hook failed", "directory", directory, "error", err)
			writeProblemFile(directory, "the hook failed: "+err.Error())
		}
	}
	// Kill the hook's remaining processes, and a hook started by an agent that was killed.
	if directory != "" {
		if err := proc.Tag(directory).Kill(context.WithoutCancel(ctx)); err != nil {
			in.log.Warn("cannot kill the evidence hook", "error", err)
		}
	}
}

func (d evidenceDir) runHook(ctx context.Context, state instanceState, directory string) error {
	if err := os.MkdirAll(d.path, 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(directory, 0o700); err != nil {
		return err
	}
	output, err := os.OpenFile(filepath.Join(directory, hookLogName), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	// A JVM writes its dump itself, so it must own the directory. Only root can chown; a non-root agent
	// has the same user as the service.
	if info, err := os.Stat(proc.Path(state.Run.PID, "")); err == nil {
		_ = os.Chown(directory, int(info.Sys().(*syscall.Stat_t).Uid), -1)
	}
	state.config.Port = state.effectivePort()
	variables := append(state.config.Variables(), "PANACEA_PID="+strconv.Itoa(state.Run.PID), "PANACEA_EVIDENCE="+directory)
	cmd := proc.Tag(directory).Command(driver.Expand(state.config.Evidence.Command, variables), variables)
	cmd.Dir, cmd.Stdout, cmd.Stderr = directory, output, output

	ctx, cancel := context.WithCancelCause(ctx)
	limiterDone := make(chan struct{})
	go func() {
		defer close(limiterDone)
		for sleep.For(ctx, 50*time.Millisecond) {
			if err := d.enforceLimits(directory); err != nil {
				cancel(err)
			}
		}
	}()
	err = proc.Run(ctx, cmd, state.config.Evidence.Timeout.Std())
	cancel(nil)
	<-limiterDone
	return err
}

// enforceLimits deletes the oldest captures until the total fits in maxSize. If the directory current
// alone exceeds maxSize or fills the disk, it is emptied instead and the reason is returned.
func (d evidenceDir) enforceLimits(current string) error {
	size := measureDiskUsage(current)
	var disk unix.Statfs_t
	switch {
	case size > d.maxSize:
		return discardCapture(current, fmt.Errorf("the evidence exceeded max_size (%d bytes)", d.maxSize))
	case size > 1<<20 && unix.Statfs(current, &disk) == nil && disk.Bavail*uint64(disk.Bsize) < diskReserve:
		return discardCapture(current, errors.New("the disk is nearly full"))
	}
	entries, _ := os.ReadDir(d.path)
	for i, kept := len(entries)-1, 1; i >= 0; i-- {
		directory := filepath.Join(d.path, entries[i].Name())
		if directory == current || !captureNamePattern.MatchString(entries[i].Name()) {
			continue
		}
		size += measureDiskUsage(directory)
		kept++
		if size > d.maxSize || kept > maxCaptureCount {
			_ = os.RemoveAll(directory) // retried by the next call
		}
	}
	return nil
}

func discardCapture(directory string, reason error) error {
	entries, _ := os.ReadDir(directory)
	for _, entry := range entries {
		_ = os.RemoveAll(filepath.Join(directory, entry.Name()))
	}
	writeProblemFile(directory, "discarded: "+reason.Error())
	return reason
}

// writeProblemFile writes note to problem.txt. The service may own directory, so symlinks are not
// followed.
func writeProblemFile(directory, note string) {
	path := filepath.Join(directory, "problem.txt")
	if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		fmt.Fprintln(file, note)
		file.Close()
	}
}

func measureDiskUsage(directory string) (size int64) {
	_ = filepath.WalkDir(directory, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}
