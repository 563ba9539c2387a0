//go:build e2e

package drivers

import (
	"fmt"
	"net/http"
	"os/exec"
	"testing"

	"panacea/controller/api"
	"panacea/internal/fleet"
)

// allocatorScript allocates and retains the number of bytes in each request's path.
const allocatorScript = `const kept = [];
require("http").createServer((request, response) => {
  kept.push(Buffer.alloc(Number(request.url.slice(1)), 1));
  response.end();
}).listen(process.env.PORT, "127.0.0.1");`

// Most of Node.js's resident set is file-backed, and so reclaimable. The headroom that the agent reports must
// match what can be allocated before the OOM kill.
func TestKernelOOMKill_MatchesReportedLimit(t *testing.T) {
	t.Parallel()
	const margin = 5 * mib
	for name, driver := range map[string]string{
		"from its cgroup":    "docker: {container: %s}",
		"from its processes": `commands: {pid_file: pid, start: [sh, -c, "docker start $0 && docker inspect -f '{{.State.Pid}}' $0 > pid", %s]}`,
	} {
		t.Run(name, func(t *testing.T) {
			p := newPool(t)
			mounts := p.mountHostPrograms("node")
			node, _ := exec.LookPath("node") // mountHostPrograms has checked it
			// Debian's build keeps some of its own scripts outside the program.
			mounts = append(mounts, "--volume", "/usr/share:/usr/share:ro")
			container := p.createLimitedContainer(append(mounts, p.BuildImage(p.WriteFile("allocator.js", allocatorScript)), node,
				"/allocator.js")...)
			p.site.AddAgent("vm", p.formatInstances(fmt.Sprintf(driver, container)))
			allocate := func(bytes float64) error {
				response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/%.0f", p.port, bytes))
				if err == nil {
					err = response.Body.Close()
				}
				return err
			}
			first := p.waitForNewRun(api.InstanceStatus{})
			p.Must(allocate(16 * mib))
			memory := p.waitForInstance("the first allocation to be reported", func(i api.InstanceStatus) bool {
				return i.Use[fleet.Memory].Used.Value > 20*mib
			}).Use[fleet.Memory]
			t.Logf("%.1f MiB when idle; now %.1f of %.1f MiB", first.Use[fleet.Memory].Used.Value/mib, memory.Used.Value/mib,
				memory.Limit.Value/mib)
			if err := allocate(memory.Limit.Value - memory.Used.Value - margin); err != nil {
				t.Fatalf("the process was killed below its reported limit: %v", err)
			}
			if allocate(2*margin) == nil {
				t.Fatal("the process survived above its reported limit")
			}
			p.waitForNewRun(first)
		})
	}
}
