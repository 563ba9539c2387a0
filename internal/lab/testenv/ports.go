package testenv

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

// Linux takes ports for outgoing connections from 32768 to 60999, and `panaceactl run` takes its own
// from below those, so one above stays free while its service restarts.
const firstPort, lastPort = 61000, 65535

// Loopback is the address of a port on 127.0.0.1.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Ports returns the first of n consecutive ports that are free, and that no other Environment will allocate.
func (r *Environment) Ports(n int) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for range 100 {
		first, got := firstPort+rand.IntN(lastPort-firstPort-n), 0
		for ; got < n; got++ {
			lease, err := leasePort(first + got)
			if err != nil {
				break
			}
			r.leases = append(r.leases, lease)
		}
		if got == n {
			return first, nil
		}
	}
	return 0, errors.New("found no free ports")
}

// leasePort holds an abstract Unix socket named after the port, which the kernel releases when the process exits.
func leasePort(port int) (io.Closer, error) {
	lease, err := net.Listen("unix", "@panacea-port-"+strconv.Itoa(port))
	if err != nil {
		return nil, err
	}
	if err := checkBindable(port); err != nil {
		return nil, errors.Join(err, lease.Close())
	}
	return lease, nil
}

// checkBindable does not listen: a child that is being forked would keep the port taken until its exec.
func checkBindable(port int) error {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}),
		syscall.Close(fd),
	)
}
