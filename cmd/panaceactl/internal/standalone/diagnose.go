package standalone

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"panacea/controller/api"
	"panacea/internal/loopback"
)

// checkCommand returns an error, with the likely fix, if program cannot be executed.
func checkCommand(program string) error {
	_, err := exec.LookPath(program)
	if err == nil {
		return nil
	}
	fix := "install it, or specify its path"
	switch _, statErr := os.Stat(program); {
	case statErr == nil && errors.Is(err, fs.ErrPermission):
		fix = "make it executable, or put its interpreter before it"
	case statErr == nil:
		fix = "write ./" + program + ", or put its interpreter before it"
	case strings.Contains(program, " "):
		fix = "remove the quotes around the command, or put `sh -c` before it"
	case strings.Contains(program, "="):
		fix = "put `env` before the variables"
	}
	return fmt.Errorf("the service cannot be started: %w: %s", err, fix)
}

// reserveAddress listens on address, the value of flag, or returns an error with the likely fix.
func reserveAddress(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err == nil {
		return listener, nil
	}
	fix := "specify a local address"
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		fix = "stop the process that listens on it, or choose another port"
	case errors.Is(err, syscall.EACCES):
		fix = "choose a port from 1024 up, as lower ones need root"
	}
	return nil, fmt.Errorf("%s: %w: %s", flag, err, fix)
}

// diagnoseInstance returns the reason that a running instance is not yet healthy.
func diagnoseInstance(inst api.InstanceStatus) string {
	switch {
	case inst.Problem != "":
		return inst.Problem
	case inst.Address == "":
		return fmt.Sprintf("it runs, but has not passed its health check (%s): is --health-command right?", inst.HealthCheckError)
	case isListening(inst.Address):
		return fmt.Sprintf("it listens, but fails its health check (%s): is --health right?", inst.HealthCheckError)
	}
	return fmt.Sprintf("nothing listens on %s so far: the service must use the port in its PORT variable", inst.Address)
}

func isListening(address string) bool {
	conn, err := loopback.Try(address, func(address string) (net.Conn,
		error) {
		return net.DialTimeout("tcp", address, time.Second)
	})
	return err == nil && conn.Close() == nil
}
