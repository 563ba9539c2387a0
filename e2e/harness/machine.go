package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"panacea/e2e/netns"
	"panacea/internal/lab/testenv"
	"panacea/internal/pki"
	"panacea/internal/testutil"
)

// Network is machines in network namespaces, which share the test's directory.
type Network struct {
	*netns.Network
	h *Harness
}

// Machine is a network namespace. All its ports are free, so daemons on it can use their defaults.
type Machine struct {
	*netns.Machine
	h *Harness
}

// StartNetwork starts a network that ends with the test.
func (h *Harness) StartNetwork() *Network {
	h.T.Helper()
	h.RequirePrograms("ip", "nsenter")
	raisePriority()
	n := &Network{netns.New(), h}
	h.T.Cleanup(n.Close)
	return n
}

// raisePriority raises the scheduling priority of this process and its children. The process forwards all
// packets, so CPU starvation would look like a failure of every link. Threads inherit the priority.
var raisePriority = sync.OnceFunc(func() {
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		_ = syscall.Setpriority(syscall.PRIO_PROCESS, id, -10) // AddMachine reports the missing privilege
	}
})

// AddMachine adds a machine. It requires permission to create a namespace and a TUN device.
func (n *Network) AddMachine() *Machine {
	n.h.T.Helper()
	m, err := n.Add()
	if errors.Is(err, os.ErrPermission) || errors.Is(err, os.ErrNotExist) {
		testutil.RequirePrerequisite(n.h.T, err)
	}
	n.h.Must(err)
	return &Machine{m, n.h}
}

// AllocateAddress returns a free loopback address on the machine, at which the test reaches it too.
func (m *Machine) AllocateAddress() string {
	m.h.T.Helper()
	port := m.h.AllocatePorts(1)
	m.h.Must(m.Expose(port))
	return testenv.Loopback(port)
}

// StartController starts a controller and waits for its API. Its config is settings after the keys site,
// data_dir and api.
func (m *Machine) StartController(name, settings string) *Site {
	m.h.T.Helper()
	s := &testenv.Site{Name: name, DataDir: m.h.Path(name), API: m.AllocateAddress()}
	s.Config = m.h.WriteFile(name+".yaml", fmt.Sprintf("site: %s\ndata_dir: %q\napi: {listen: %q}\n%s",
		name, s.DataDir, s.API, settings))
	s.Controller = m.h.Start(name, append(m.CommandPrefix(), m.h.Bin("panacea-controller"), "--config", s.Config)...)
	return m.h.Attach(s)
}

// StartAgent starts an agent of site, with its data in the directory SITE-NAME. Its config is the keys name,
// data_dir and token, followed by settings, which must specify how to reach the controller.
func (m *Machine) StartAgent(site *Site, name, settings string) *testenv.Process {
	m.h.T.Helper()
	authority, err := pki.Open(pki.Dir(site.DataDir))
	m.h.Must(err)
	token, err := authority.IssueToken(pki.Invitation{Name: name})
	m.h.Must(err)
	label := site.Name + "-" + name
	config := m.h.WriteFile(label+".yaml", fmt.Sprintf("name: %s\ndata_dir: %q\ntoken: %s\n%s",
		name, m.h.Path(label), token, settings))
	return m.h.Start(label, append(m.CommandPrefix(), m.h.Bin("panacea-agent"), "--config", config)...)
}

// RunCtl runs panaceactl on the machine, and returns its output and its exit code.
func (m *Machine) RunCtl(arguments ...string) (output string, code int) {
	m.h.T.Helper()
	return m.h.runForExitCode(slices.Concat(m.CommandPrefix(), []string{m.h.Bin("panaceactl")}, arguments))
}

func (h *Harness) runForExitCode(command []string) (output string, code int) {
	h.T.Helper()
	cmd := h.Command(command...)
	text, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		h.Must(err)
	}
	return strings.TrimSpace(string(text)), cmd.ProcessState.ExitCode()
}
