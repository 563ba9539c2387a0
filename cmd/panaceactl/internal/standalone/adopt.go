package standalone

import (
	"bytes"
	"os"
	"path/filepath"

	"panacea/agent"
	"panacea/internal/config"
)

// canAdopt reports whether a killed run with the same options has left processes running in dir.
func canAdopt(o Options, dir string, controller childProcess) bool {
	if !controller.findRunning().Alive() && !agent.HasRunningProcesses(filepath.Join(dir, agentDir)) {
		return false
	}
	site, siteErr := config.LoadController(filepath.Join(dir, controllerFile))
	host, hostErr := config.LoadAgent(filepath.Join(dir, agentFile))
	if siteErr != nil || hostErr != nil || len(host.Instances) != o.Active+o.Standby {
		return false
	}
	previous := allocation{agentsAddress: site.Agents.Listen, apiAddress: site.API.Listen, token: host.Token}
	for _, instance := range host.Instances {
		previous.ports = append(previous.ports, instance.Port)
	}
	files, err := renderConfigs(o, dir, previous)
	for name, expected := range files {
		if stored, _ := os.ReadFile(filepath.Join(dir, name)); !bytes.Equal(stored, expected) {
			return false
		}
	}
	return err == nil
}
