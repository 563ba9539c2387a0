//go:build e2e

package drivers

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"panacea/internal/pki"
)

// bootSystemd boots systemd with an agent of instances, and no other units but the given ones. Each
// unit's text continues its [Unit] section. It returns a function that runs systemctl there.
func (p *pool) bootSystemd(instances string, units map[string]string) func(arguments ...string) string {
	authority, err := pki.CreateOrOpen(pki.Dir(p.site.DataDir), p.site.Name)
	p.Must(err)
	token, err := authority.IssueToken(pki.Invitation{})
	p.Must(err)
	config := p.WriteFile("agent.yaml", fmt.Sprintf("name: vm\ndata_dir: /run/agent\ncontroller: %s\ntoken: %s\n%s",
		p.site.Agents, token, instances))
	units["agent.service"] = "[Service]\nType=notify\nRestart=always\nExecStart=" + p.Bin("panacea-agent") + " --config " + config
	for name, text := range units {
		output := p.WriteFile(strings.ReplaceAll(name, `\`, "")+".log", "")
		p.Must(os.Chmod(p.WriteFile("units/"+name,
			"[Unit]\nDefaultDependencies=no\n"+text+"\nStandardOutput=append:"+output), 0o644))
	}
	programs := []string{"/bin/sh", "mount", "sleep", "systemctl", "/lib/systemd/systemd"}
	if _, err := os.Stat("/lib/systemd/systemd-executor"); err == nil { // since systemd 255
		programs = append(programs, "/usr/lib/systemd/systemd-executor")
	}
	machine := p.CreateSystemdContainer("", "--system --unit=agent.service --log-target=console", slices.Concat(
		p.mountHostPrograms(programs...), []string{"--network", "host", "--tty", "--volume",
			p.Path("units") + ":/etc/systemd/system:ro"}, p.buildEmptyImageArguments())...)
	p.Start("systemd", "docker", "start", "--attach", machine)
	return func(arguments ...string) string {
		return p.Exec(append([]string{"docker", "exec", machine, "systemctl"}, arguments...)...)
	}
}

func TestSystemd(t *testing.T) {
	p := newPool(t)
	systemctl := p.bootSystemd(p.formatInstances("systemd: {unit: web@$(PORT)}"),
		map[string]string{"web@.service": strings.Join([]string{
			"[Service]", "Slice=-.slice", "Environment=PORT=%i LEDGER=" + p.Ledger,
			fmt.Sprint("MemoryMax=", memoryLimit), "MemorySwapMax=0", fmt.Sprint("TasksMax=", threadLimit),
			"ExecStart=" + strings.Join(p.leakyCommand(), " "),
		}, "\n")})
	p.checkDriverContract(func() { systemctl("kill", "--signal=SIGKILL", "agent.service") })
}
