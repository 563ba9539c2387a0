// Package tunnel carries byte streams over an operator's NATS cluster.
//
// Agents and their controller use mutual TLS inside the stream, so other clients of the cluster cannot
// read, forge or replay a message, and a lost message closes its stream. An agent publishes to
// panacea.SITE.up.AGENT.STREAM, and subscribes to panacea.SITE.down.AGENT.STREAM.
package tunnel

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"panacea/internal/config"
)

// The first byte of each message.
const (
	frameOpen  = 'o'
	frameData  = 'd'
	frameClose = 'c'
)

const (
	chunkSize  = 8 << 10
	queueSize  = 256 // holds the largest report twice
	maxStreams = 20_000
)

func connect(cluster config.NATS, log *slog.Logger) (*nats.Conn, error) {
	logLimiter := &rate.Sometimes{Interval: time.Minute}
	warn := func(_ *nats.Conn, err error) {
		if err != nil {
			logLimiter.Do(func() { log.Warn("NATS cluster error", "error", err) })
		}
	}
	options := []nats.Option{
		nats.Name("panacea"), nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(500 * time.Millisecond), nats.ReconnectBufSize(-1),
		nats.PingInterval(time.Second), nats.MaxPingsOutstanding(3), nats.FlusherTimeout(3 * time.Second),
		nats.DisconnectErrHandler(warn), nats.ReconnectErrHandler(warn),
		nats.ErrorHandler(func(nc *nats.Conn, _ *nats.Subscription, err error) { warn(nc, err) }),
	}
	if cluster.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(cluster.CredentialsFile))
	}
	if cluster.CAFile != "" {
		options = append(options, nats.RootCAs(cluster.CAFile))
	}
	if cluster.CertFile != "" {
		options = append(options, nats.ClientCert(cluster.CertFile, cluster.KeyFile))
	}
	nc, err := nats.Connect(strings.Join(cluster.URLs, ","), options...)
	if err != nil {
		return nil, fmt.Errorf("set up the NATS client: %w", err)
	}
	return nc, nil
}

// A stream copies between NATS and one end of a net.Pipe, which implements deadlines.
type stream struct {
	pipe  net.Conn
	queue chan []byte
}

func newStream() (*stream, net.Conn) {
	local, remote := net.Pipe()
	return &stream{pipe: local, queue: make(chan []byte, queueSize)}, remote
}

func (s *stream) enqueue(message []byte) {
	select {
	case s.queue <- message:
	default:
		s.pipe.Close()
	}
}

// relay returns when either end has closed the stream.
func (s *stream) relay(nc *nats.Conn, subject string) {
	done := make(chan struct{})
	defer close(done)
	defer s.pipe.Close()
	go s.drainQueue(done)
	buffer := make([]byte, 1+chunkSize)
	buffer[0] = frameData
	for {
		n, err := s.pipe.Read(buffer[1:])
		if err != nil || nc.Publish(subject, buffer[:1+n]) != nil {
			_ = nc.Publish(subject, []byte{frameClose}) // if this is lost, the idle timeout closes the stream
			return
		}
	}
}

func (s *stream) drainQueue(done <-chan struct{}) {
	defer s.pipe.Close()
	for {
		select {
		case <-done:
			return
		case message := <-s.queue:
			if len(message) == 0 || message[0] != frameData {
				return
			}
			if _, err := s.pipe.Write(message[1:]); err != nil {
				return
			}
		}
	}
}

// Dialer is an agent's end of the tunnel.
type Dialer struct {
	cluster config.NATS
	log     *slog.Logger

	mu sync.Mutex
	nc *nats.Conn
}

// NewDialer returns a dialer, which connects to the cluster at its first use.
func NewDialer(cluster config.NATS, log *slog.Logger) *Dialer {
	return &Dialer{cluster: cluster, log: log}
}

// Dial opens a stream to the controller of site.
func (d *Dialer) Dial(site, agent string) (net.Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// The NATS client closes permanently on some errors, regardless of its reconnect options.
	if d.nc == nil || d.nc.IsClosed() {
		var err error
		if d.nc, err = connect(d.cluster, d.log); err != nil {
			return nil, err
		}
	}
	nc, id := d.nc, agent+"."+rand.Text()
	if !nc.IsConnected() {
		return nil, errors.New("not connected to the NATS cluster")
	}
	s, conn := newStream()
	up, down := formatSubjectPrefix(site, "up")+id, formatSubjectPrefix(site, "down")+id
	subscription, err := nc.Subscribe(down, func(m *nats.Msg) { s.enqueue(m.Data) })
	if err != nil {
		return nil, err
	}
	go func() {
		// With a reply subject, the cluster answers at once if no controller listens.
		if nc.PublishRequest(up, down, []byte{frameOpen}) != nil {
			s.pipe.Close()
		}
		s.relay(nc, up)
		_ = subscription.Unsubscribe() // fails only if the client is closed
	}()
	return conn, nil
}

// Close disconnects from the cluster.
func (d *Dialer) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.nc.Close()
}

func formatSubjectPrefix(site, direction string) string {
	return "panacea." + site + "." + direction + "."
}
