//go:build e2e

package faults_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"panacea/controller/api"
	"panacea/controller/store"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/testutil"
)

func (s *site) rejuvenateOnce() {
	s.h.T.Helper()
	inst := s.filterByState(s.Pool("web"), fleet.Active)[0]
	s.h.WaitUntil(harness.DefaultTimeout, "the command to be accepted", func() bool {
		_, err := harness.TryCall(s.Site, api.Rejuvenate, api.Command{Target: inst.ID})
		return err == nil
	})
	s.h.WaitUntil(harness.DefaultTimeout, "the new run", func() bool { return s.fetchInstance(inst.ID).Run != inst.Run })
	s.waitUntilHealthy(1)
}

func TestStore_SurvivesFullDisk(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	if os.Getuid() != 0 {
		testutil.RequirePrerequisite(t, errors.New("mounting a small disk needs root"))
	}
	// Both daemons' data directories are on one disk.
	disk := h.Path("disk")
	h.Must(os.Mkdir(disk, 0o700))
	h.Must(syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=4m"))
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	for _, dir := range []string{"site", "site-vm"} {
		h.Must(errors.Join(os.Mkdir(filepath.Join(disk, dir), 0o700), os.Symlink(filepath.Join(disk, dir), h.Path(dir))))
	}
	s := startSite(h)
	traffic := s.startLoad()

	filler := filepath.Join(disk, "filler")
	if err := os.WriteFile(filler, make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}
	acknowledged := 0
	for ; ; acknowledged++ { // until the file's own free pages are used up
		if _, err := s.holdPool(acknowledged + 1); err != nil && strings.Contains(err.Error(), "no space left") {
			break
		} else if err != nil || acknowledged > 10_000 {
			t.Fatalf("after %d commands: %v", acknowledged, err)
		}
	}
	standby := s.filterByState(s.Pool("web"), fleet.Standby)[0]
	h.Must(syscall.Kill(standby.Run.PID, syscall.SIGKILL))
	h.WaitUntil(harness.DefaultTimeout, "the agent to restart the service", func() bool {
		return s.fetchInstance(standby.ID).Run != standby.Run
	})
	s.waitUntilHealthy(1)
	h.AssertNoFailedRequests(traffic)

	s.restartController()
	traffic = s.startLoad()
	s.waitUntilHealthy(1)
	if acknowledged > 0 {
		s.expectHold(acknowledged)
	}
	h.Must(os.Remove(filler))
	s.rejuvenateOnce()
	h.AssertNoFailedRequests(traffic)
}

func TestStore_RecoversFromCorruptFiles(t *testing.T) {
	t.Parallel()
	s := startSite(harness.New(t))
	corruptions := []func([]byte) []byte{
		func([]byte) []byte { return nil },
		func(data []byte) []byte { return data[:3*os.Getpagesize()] },
		func(data []byte) []byte { return bytes.Repeat([]byte{0xa5}, len(data)) },
	}
	before := s.filterByState(s.Pool("web"), fleet.Active)[0]
	for i, corrupt := range corruptions {
		_, err := s.holdPool(i)
		s.h.Must(err)
		s.Controller.Kill()
		for _, name := range []string{store.StateFile, store.HistoryFile} {
			path := filepath.Join(s.DataDir, name)
			data, err := os.ReadFile(path)
			s.h.Must(errors.Join(err, os.WriteFile(path, corrupt(data), 0o600)))
		}
		s.restartController()
		s.expectHold(i)
		s.waitUntilHealthy(1)
	}
	if after := s.filterByState(s.Pool("web"), fleet.Active)[0]; after.ID != before.ID || after.Run != before.Run {
		t.Errorf("%s changed unexpectedly: %s is active now", before.ID, after.ID)
	}
	traffic := s.startLoad()
	s.rejuvenateOnce()
	s.h.AssertNoFailedRequests(traffic)
}

func TestAgent_DuplicateNameIsRejected(t *testing.T) {
	t.Parallel()
	s := startSite(harness.New(t))
	traffic, h := s.startLoad(), s.h
	before := s.Pool("web").Instances

	// A cloned machine has the same key and certificate.
	h.Exec("cp", "-a", h.Path("site-vm"), h.Path("clone"))
	h.Must(os.RemoveAll(h.Path("clone/state.json")))
	clone := h.Start("clone", h.Bin("panacea-agent"), "--config", h.WriteFile("clone.yaml",
		"{name: vm, data_dir: clone, controller: '"+s.Agents+"', instances: [{name: web-1, pool: web, port: 1, process: {command: [sleep, '600']}}]}"))
	h.WaitUntil(harness.DefaultTimeout, "the clone to be refused", func() bool {
		return strings.Contains(clone.Output(), "another agent is connected as vm")
	})
	secondAgent := h.Restart(s.agent)
	if secondAgent.ExitCode() == 0 || !strings.Contains(secondAgent.Output(), "another agent") {
		t.Errorf("a second agent on one data_dir printed: %s", secondAgent.Output())
	}
	for i, inst := range s.Pool("web").Instances {
		if inst.Run != before[i].Run || inst.Address != before[i].Address || !inst.Reporting {
			t.Errorf("%s changed unexpectedly: %+v", inst.ID, inst)
		}
	}
	s.rejuvenateOnce()
	h.AssertNoFailedRequests(traffic)
}
