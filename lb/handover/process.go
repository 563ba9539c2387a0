// Package handover replaces a running controller's binary and drops no connection.
//
// The old process starts the new one with copies of its listening sockets, and a channel on which
// they take three steps: the new one is prepared, the old one has released the data directory,
// the new one is serving. The old one then stops accepting. For as long as it has clients it is
// one more balancer of each pool: it follows its successor's routing, and drains wait for it.
package handover

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"panacea/lb"
	"panacea/lb/internal/socket"
)

const (
	// protocolVersion covers handoverParams and the channel's messages. Both processes must have the same.
	protocolVersion = 1
	// paramsEnvVar holds the JSON handoverParams. The channel is descriptor 3, and the listeners follow it.
	paramsEnvVar = "PANACEA_HANDOVER"
	channelFD    = 3
	// stepTimeout is how long either process waits for the other's next step.
	stepTimeout = time.Minute
)

type handoverParams struct {
	Version int `json:"version"`
	// Listeners are the configured addresses, in the order of their descriptors.
	Listeners []string `json:"listeners"`
}

type stepMessage struct {
	Step string `json:"step"`
	// Error is why the successor failed to start.
	Error string `json:"problem,omitempty"`
	// Routes is sent with the step "released".
	Routes routingUpdates `json:"routes,omitempty"`
	// Relay is where a successor that is serving accepts its predecessor's requests for other sites.
	Relay string `json:"relay,omitempty"`
}

// channel carries one JSON value for each message.
type channel struct {
	net.Conn
	decoder *json.Decoder
}

func openChannel(fd int) (*channel, error) {
	file := os.NewFile(uintptr(fd), "handover")
	defer file.Close()
	conn, err := net.FileConn(file)
	return &channel{conn, json.NewDecoder(conn)}, err
}

func sendMessage[T stepMessage | routingUpdates | poolReports](c *channel, message T) error {
	_ = c.SetWriteDeadline(time.Now().Add(stepTimeout)) // fails only where the write does
	return json.NewEncoder(c).Encode(message)
}

func (c *channel) receiveStep(expected string) (actual stepMessage, _ error) {
	_ = c.SetReadDeadline(time.Now().Add(stepTimeout)) // fails only where the read does
	switch err := c.decoder.Decode(&actual); {
	case err != nil:
		return actual, fmt.Errorf("the other process exited or timed out before handover step %q: %w", expected, err)
	case actual.Step != expected:
		return actual, errors.New(actual.Error)
	}
	return actual, nil
}

// Copy returns a listener's socket for Start. The file from its own File method would be made
// blocking as it is passed on, and the original with it.
func Copy(listener syscall.Conn) (*os.File, error) {
	fd, err := socket.Dup(listener)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "listener"), nil
}

// Successor is a new process that is prepared to take over.
type Successor struct {
	process      *os.Process
	channel      *channel
	relayAddress string
}

// Start executes this process's command line with listeners, and waits until the new process is prepared. On an error
// the new process is killed, and nothing has changed.
func Start(listeners map[string]*os.File) (*Successor, error) {
	if os.Getpid() == 1 {
		return nil, errors.New("cannot upgrade PID 1, whose exit would stop the container: replace the container instead")
	}
	// Resolve os.Args[0] again, since the running binary's path may be the old target of a symbolic link.
	path, err := exec.LookPath(os.Args[0])
	if err != nil {
		return nil, err
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	childEnd := os.NewFile(uintptr(pair[1]), "handover")
	defer childEnd.Close()
	s := new(Successor)
	if s.channel, err = openChannel(pair[0]); err != nil {
		return nil, err
	}
	o, files := handoverParams{protocolVersion, slices.Sorted(maps.Keys(listeners))}, []*os.File{os.Stdin, os.Stdout,
		os.Stderr, childEnd}
	for _, address := range o.Listeners {
		files = append(files, listeners[address])
	}
	text, _ := json.Marshal(o) // strings always encode
	s.process, err = os.StartProcess(path, os.Args, &os.ProcAttr{
		Env: append(os.Environ(), paramsEnvVar+"="+string(text)), Files: files,
		// CLONE_PARENT makes it a child of systemd, which then detects its exit immediately.
		Sys: &syscall.SysProcAttr{Cloneflags: syscall.CLONE_PARENT},
	})
	if err != nil {
		s.channel.Close()
		return nil, err
	}
	childEnd.Close() // so that the child's exit causes EOF on the channel
	return s, s.waitForStep("prepared")
}

func (s *Successor) waitForStep(expected string) error {
	actual, err := s.channel.receiveStep(expected)
	s.relayAddress = actual.Relay
	if err != nil {
		_ = s.process.Kill() // it may have ended already
		s.channel.Close()
	}
	return err
}

// PID is the new process's id.
func (s *Successor) PID() int { return s.process.Pid }

// Signal signals the new process, unless it has ended.
func (s *Successor) Signal(signal os.Signal) { _ = s.process.Signal(signal) }

// Yield reports that the data directory and the ports are released, sends routings, and waits until the successor is
// serving. On an error the successor is killed, and this process should reacquire them.
func (s *Successor) Yield(routings map[string]lb.Routing) error {
	released := stepMessage{Step: "released", Routes: routingUpdates{}}
	for pool, r := range routings {
		released.Routes[pool] = encodeRouting(r)
	}
	_ = sendMessage(s.channel, released) // a failure shows in the wait
	return s.waitForStep("serving")
}

// Inherit returns the process that started this one as its successor, or nil.
func Inherit() (*Predecessor, error) {
	text, found := os.LookupEnv(paramsEnvVar)
	if !found {
		return nil, nil
	}
	os.Unsetenv(paramsEnvVar)
	var o handoverParams
	if err := json.Unmarshal([]byte(text), &o); err != nil || o.Version != protocolVersion {
		return nil, errors.New("this release cannot take over from the running one: restart the controller instead")
	}
	channel, err := openChannel(channelFD)
	if err != nil {
		return nil, fmt.Errorf("%s is set, but not by a controller: %w", paramsEnvVar, err)
	}
	p := newPredecessor(channel)
	for i, address := range o.Listeners {
		syscall.CloseOnExec(channelFD + 1 + i)
		p.Listeners[address] = os.NewFile(uintptr(channelFD+1+i), address)
	}
	return p, nil
}

// Prepared reports that this process has a valid config, and waits until the data directory is released.
func (p *Predecessor) Prepared() error {
	_ = sendMessage(p.channel, stepMessage{Step: "prepared"}) // a failure shows in the wait
	released, err := p.channel.receiveStep("released")
	for pool, r := range released.Routes {
		p.Routings[pool] = r.decode()
	}
	return err
}

// Started sends startErr to the predecessor. If it is nil, the predecessor stops accepting and applies this process's
// routing from then on.
func (p *Predecessor) Started(startErr error) {
	// Send errors are ignored: if the predecessor has exited, runPollLoop ends immediately.
	if startErr != nil {
		_ = sendMessage(p.channel, stepMessage{Error: startErr.Error()})
		return
	}
	_ = sendMessage(p.channel, stepMessage{Step: "serving", Relay: p.startRelay()})
	go p.runPollLoop()
}
