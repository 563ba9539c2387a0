// Package netns simulates machines with network namespaces, with configurable latency and link failures.
//
// Each machine has one TUN device, and this process forwards the packets between them. It therefore needs no
// netem, bridge or firewall, and does not modify the host's network.
package netns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const deviceName = "wire"

// A Network joins machines. Its methods are safe for concurrent use.
type Network struct {
	tasks  sync.WaitGroup
	closed chan struct{}

	mu       sync.Mutex
	machines map[netip.Addr]*Machine
	links    map[[2]*Machine]*link
}

// A Machine is a network namespace with a loopback device and one address.
type Machine struct {
	IP netip.Addr

	network   *Network
	namespace *os.File
	tun       *os.File
	exposed   []net.Listener
}

// New returns a network with no machines.
func New() *Network {
	return &Network{closed: make(chan struct{}), machines: map[netip.Addr]*Machine{}, links: map[[2]*Machine]*link{}}
}

// Add makes a machine. It needs root, /dev/net/tun and the ip command.
func (n *Network) Add() (*Machine, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	number := len(n.machines) + 1
	m := &Machine{IP: netip.AddrFrom4([4]byte{10, 77, byte(number >> 8), byte(number)}), network: n}
	if err := runOnDedicatedThread(m.createNamespace); err != nil {
		m.close()
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	n.machines[m.IP] = m
	n.tasks.Go(func() { n.forwardPackets(m) })
	return m, nil
}

// runOnDedicatedThread lets work change its thread's namespace. The thread stays locked, so it exits with
// work.
func runOnDedicatedThread(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot exit, and /proc/self refers to it. Keeping it locked forces work onto another thread.
			defer runtime.UnlockOSThread()
			done <- runOnDedicatedThread(work)
			return
		}
		done <- work()
	}()
	return <-done
}

func (m *Machine) createNamespace() (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	if m.namespace, err = os.Open("/proc/thread-self/ns/net"); err != nil {
		return err
	}
	if m.tun, err = openTUN(); err != nil {
		return fmt.Errorf("open a TUN device: %w", err)
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(fmt.Sprintf("link set lo up\naddress add %s/16 dev %s\nlink set %[2]s txqueuelen 5000 up\n",
		m.IP, deviceName))
	if output, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, output)
	}
	return nil
}

func openTUN() (*os.File, error) {
	request, err := unix.NewIfreq(deviceName)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	// Go's poller accepts the descriptor only once it has its device.
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), deviceName), nil
}

// CommandPrefix returns the arguments that run a command on the machine, with no intermediate process.
func (m *Machine) CommandPrefix() []string {
	return []string{"nsenter", fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), m.namespace.Fd())}
}

// Close disconnects every machine. A namespace is destroyed when its last process exits.
func (n *Network) Close() {
	close(n.closed)
	n.mu.Lock()
	for _, m := range n.machines {
		m.close()
	}
	n.mu.Unlock()
	n.tasks.Wait()
}

func (m *Machine) close() {
	for _, listener := range m.exposed {
		listener.Close()
	}
	m.tun.Close()
	m.namespace.Close()
}
