package standalone

import (
	"fmt"
	"path/filepath"
	"testing"

	"panacea/internal/config"
	"panacea/internal/testutil"
)

func TestCheck_WorkerFlags(t *testing.T) {
	for expected, o := range map[string]Options{
		"<nil>":                        {Worker: true},
		"--listen is required":         {},
		"--worker has no port":         {Worker: true, Listen: ":80"},
		"use --health-command":         {Worker: true, Health: "/"},
		"requires --worker":            {Listen: ":80", HealthCommand: "true"},
		`"KILL" is not a stop signal`:  {Worker: true, StopSignal: "KILL"},
		"--stop-timeout cannot be neg": {Worker: true, StopTimeout: -1},
	} {
		o.Active, o.Command = 1, []string{"sh"}
		assertContains(t, fmt.Sprint(o.Check()), expected)
	}
}

func TestWriteConfigs_WorkerStandbyIsOnDemand(t *testing.T) {
	dir := t.TempDir()
	testutil.Must(t, writeConfigs(Options{Worker: true, Active: 1, Standby: 1, Command: []string{"rq", "worker"}}, dir))
	site, err := config.LoadController(filepath.Join(dir, controllerFile))
	testutil.Must(t, err)
	host, err := config.LoadAgent(filepath.Join(dir, agentFile))
	testutil.Must(t, err)
	active, standby := host.Instances[0], host.Instances[1]
	if !site.Pools[0].Worker || active.OnDemand || !standby.OnDemand || active.StopTimeout != config.DefaultWorkerStopTimeout {
		t.Errorf("pools = %+v, instances = %+v", site.Pools, host.Instances)
	}
}
