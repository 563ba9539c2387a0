package tunnel

import (
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"panacea/internal/config"
)

// Listener is the controller's end of the tunnel.
type Listener struct {
	site     string
	accepted chan net.Conn
	closed   chan struct{}
	close    func()

	mu      sync.Mutex
	streams map[string]*stream
}

// Listen accepts the streams of site's agents. The cluster need not be up yet.
func Listen(cluster config.NATS, site string, log *slog.Logger) (*Listener, error) {
	l := &Listener{site: site, accepted: make(chan net.Conn), closed: make(chan struct{}), streams: map[string]*stream{}}
	nc, err := l.subscribe(cluster, log)
	if err != nil {
		return nil, err
	}
	done := make(chan struct{})
	l.close = sync.OnceFunc(func() { close(l.closed); <-done })
	go func() {
		defer close(done)
		for {
			select {
			case <-l.closed:
				nc.Close()
				return
			case <-time.After(time.Second):
			}
			if !nc.IsClosed() {
				continue
			}
			if next, err := l.subscribe(cluster, log); err == nil {
				nc = next
			}
		}
	}()
	return l, nil
}

func (l *Listener) subscribe(cluster config.NATS, log *slog.Logger) (*nats.Conn, error) {
	nc, err := connect(cluster, log)
	if err != nil {
		return nil, err
	}
	if _, err := nc.Subscribe(formatSubjectPrefix(l.site, "up")+"*.*", func(m *nats.Msg) { l.handleMessage(nc, m) }); err != nil {
		nc.Close()
		return nil, err
	}
	return nc, nil
}

func (l *Listener) handleMessage(nc *nats.Conn, m *nats.Msg) {
	id := strings.TrimPrefix(m.Subject, formatSubjectPrefix(l.site, "up"))
	l.mu.Lock()
	s, full := l.streams[id], len(l.streams) >= maxStreams
	l.mu.Unlock()
	switch {
	case s != nil:
		s.enqueue(m.Data)
	case len(m.Data) == 0 || m.Data[0] == frameClose:
	case m.Data[0] == frameOpen && !full:
		l.acceptStream(nc, id)
	default:
		// If this message is lost, the idle timeout closes the stream.
		_ = nc.Publish(formatSubjectPrefix(l.site, "down")+id, []byte{frameClose})
	}
}

func (l *Listener) acceptStream(nc *nats.Conn, id string) {
	s, conn := newStream()
	l.mu.Lock()
	l.streams[id] = s
	l.mu.Unlock()
	go func() {
		s.relay(nc, formatSubjectPrefix(l.site, "down")+id)
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.streams, id)
	}()
	select {
	case l.accepted <- conn:
	case <-l.closed:
		conn.Close()
	}
}

// Accept returns the next stream.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close disconnects from the cluster.
func (l *Listener) Close() error {
	l.close()
	return nil
}

// Addr returns the subject pattern that the listener subscribes to.
func (l *Listener) Addr() net.Addr { return address(formatSubjectPrefix(l.site, "up") + ">") }

type address string

func (address) Network() string  { return "nats" }
func (a address) String() string { return string(a) }
