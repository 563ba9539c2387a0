// Package agentclient is an agent's link to its controller, and the protocol between them.
//
// A connection starts with TLS, one Hello from the agent and one Welcome from the controller. In
// between, the controller may request the agent's revocation list. After a Hello with the purpose
// Attach, NATS follows on the same connection.
package agentclient

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"panacea/internal/pki"
)

// Version is the protocol version.
const Version = 1

const (
	// HandshakeTimeout bounds everything before the first report.
	HandshakeTimeout = 10 * time.Second
	// PingInterval is how often an agent pings its controller.
	PingInterval = time.Second
	// SilenceTimeout is the read idle timeout after which either end closes the connection.
	SilenceTimeout = 3500 * time.Millisecond
	// MaxMessage is the size in bytes of the largest report or Welcome.
	MaxMessage = 1 << 20
	// MaxHello is the size in bytes of the largest Hello, which an unauthenticated client may send.
	MaxHello = 4 << 10
)

// Purpose is why an agent connects.
type Purpose string

// The purposes.
const (
	Join   Purpose = "join"
	Renew  Purpose = "renew"
	Attach Purpose = "attach"
)

// Hello is the agent's first message.
type Hello struct {
	Version int     `json:"version"`
	Purpose Purpose `json:"purpose"`
	// Name and Token are set for Join. Otherwise the certificate identifies the agent.
	Name  string `json:"name,omitempty"`
	Token string `json:"token,omitempty"`
	// Process is random for each agent process. It distinguishes a reconnection from a cloned machine.
	Process string `json:"process,omitempty"`
	// RevokedMAC identifies the agent's revocation list, and offers it to the controller.
	RevokedMAC []byte `json:"revoked_mac,omitempty"`
}

// Welcome is the controller's answer. One of SendRevocations, Problem, Grant and Ticket is set.
type Welcome struct {
	// SendRevocations asks for a pki.Trust frame with the list that Hello offered. Another Welcome follows.
	SendRevocations bool   `json:"send_revocations,omitempty"`
	Problem         string `json:"problem,omitempty"`
	// Unrecognized means that the problem is with the agent's certificate or token.
	Unrecognized bool       `json:"unrecognised,omitempty"`
	Grant        *pki.Grant `json:"grant,omitempty"`
	// Ticket is the agent's NATS password for this connection.
	Ticket string `json:"ticket,omitempty"`
	// OverlaySeed comes with Ticket, if the controller is part of an overlay.
	OverlaySeed string `json:"overlay_seed,omitempty"`
}

// The subjects, each to be followed by an agent's name.
const (
	ReportSubject       = "up.report."
	TrustRequestSubject = "up.trust."
	CommandSubject      = "down.order."
	TrustSubject        = "down.trust."
)

// WriteFrame sends one message.
func WriteFrame[T Hello | Welcome | pki.Trust](w io.Writer, message T) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

// ReadFrame reads one message of at most limit bytes, and nothing beyond it.
func ReadFrame[T Hello | Welcome | pki.Trust](r io.Reader, limit uint32) (T, error) {
	var message T
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return message, err
	}
	if size > limit {
		return message, fmt.Errorf("a message of %d bytes is over the limit of %d", size, limit)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return message, err
	}
	err := json.Unmarshal(body, &message)
	return message, err
}

// WithSilenceTimeout wraps conn so that Read fails once nothing has been read for SilenceTimeout, even
// if data was buffered in the kernel while this process was suspended.
func WithSilenceTimeout(conn net.Conn) net.Conn {
	return &idleTimeoutConn{Conn: conn, lastReadAt: time.Now()}
}

type idleTimeoutConn struct {
	net.Conn
	lastReadAt time.Time
}

func (c *idleTimeoutConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(c.lastReadAt.Add(SilenceTimeout)); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(p)
	if time.Since(c.lastReadAt) >= SilenceTimeout {
		return 0, fmt.Errorf("no data received for %s: %w", SilenceTimeout, os.ErrDeadlineExceeded)
	}
	c.lastReadAt = time.Now()
	return n, err
}

// Abort closes conn and discards unsent data, which would otherwise arrive stale when the network
// recovers.
func Abort(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // fails only if it is closed already
	}
	conn.Close()
}
