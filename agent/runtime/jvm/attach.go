package jvm

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"panacea/agent/proc"
)

const (
	listenerStartTimeout = 10 * time.Second
	commandTimeout       = time.Minute
	maxResponseBytes     = 64 << 20
)

// An attachClient runs diagnostic commands through HotSpot's attach socket.
type attachClient struct {
	process proc.ID
	// canSignal is false if the JVM's options show that SIGQUIT would not start its listener.
	canSignal bool
}

// run sends a jcmd command, and passes its output to parse.
func (c attachClient) run(command string, parse func(io.Reader) error) error {
	conn, err := c.connect()
	if err != nil {
		return fmt.Errorf("attach: %w", err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(commandTimeout)) // fails only on a closed connection
	if _, err := io.WriteString(conn, "1\x00jcmd\x00"+command+"\x00\x00\x00"); err != nil {
		return fmt.Errorf("send %s: %w", command, err)
	}
	response := bufio.NewReader(io.LimitReader(conn, maxResponseBytes))
	if status, err := response.ReadSlice('\n'); string(status) != "0\n" {
		return errors.Join(fmt.Errorf("%s returned status %.20q", command, status), err)
	}
	return parse(response)
}

func (c attachClient) connect() (net.Conn, error) {
	status, err := new(proc.Reader).Read(proc.Path(c.process.PID, "status"))
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(proc.Path(c.process.PID, "root"))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	namespacePID := strconv.Itoa(c.process.PID)
	if pids := bytes.Fields(status.After("NSpid:")); len(pids) > 0 {
		namespacePID = string(pids[len(pids)-1])
	}
	socket := "tmp/.java_pid" + namespacePID
	conn, err := c.dial(root, socket)
	if err == nil {
		return conn, nil
	}
	if !c.canSignal || !handlesSIGQUIT(status) {
		return nil, fmt.Errorf("its listener is not running, and it has no handler for SIGQUIT: %w", err)
	}
	trigger := "tmp/.attach_pid" + namespacePID
	if err := createTrigger(root, trigger, status); err != nil {
		return nil, err
	}
	defer root.Remove(trigger) //nolint:errcheck // a leftover is an empty file in /tmp
	if err := c.process.Signal(unix.SIGQUIT); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(listenerStartTimeout); err != nil && time.Now().Before(deadline) && c.process.Alive(); {
		time.Sleep(20 * time.Millisecond)
		conn, err = c.dial(root, socket)
	}
	return conn, err
}

// handlesSIGQUIT reads the mask of caught signals in /proc/PID/status.
func handlesSIGQUIT(status proc.Text) bool {
	caught, err := strconv.ParseUint(strings.TrimSpace(string(status.After("SigCgt:"))), 16, 64)
	return err == nil && caught&(1<<(unix.SIGQUIT-1)) != 0
}

// createTrigger creates the file that makes SIGQUIT start the listener instead of printing a thread
// dump. The JVM ignores one that another user owns.
func createTrigger(root *os.Root, path string, status proc.Text) error {
	_ = root.Remove(path) // O_EXCL reports a leftover that remains
	file, err := root.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	effectiveUID, _ := status.After("Uid:").Field(1)
	return file.Chown(int(effectiveUID), -1)
}

// dial connects only to a socket on which this very JVM listens, since the service controls its /tmp.
func (c attachClient) dial(root *os.Root, path string) (net.Conn, error) {
	info, err := root.Lstat(path)
	if err != nil {
		return nil, err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return nil, fmt.Errorf("/%s is not a socket", path)
	}
	conn, err := net.DialTimeout("unix", proc.Path(c.process.PID, "root/"+path), time.Second)
	if err != nil {
		return nil, err
	}
	if pid := readPeerPID(conn.(*net.UnixConn)); pid != c.process.PID {
		conn.Close()
		return nil, fmt.Errorf("/%s belongs to process %d, expected %d", path, pid, c.process.PID)
	}
	return conn, nil
}

// readPeerPID returns 0 if the peer is unknown.
func readPeerPID(conn *net.UnixConn) (pid int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}
