package overlay

import (
	"crypto/tls"
	"io"
	"net"
	"testing"
	"time"

	"panacea/internal/testutil"
	"panacea/overlay/overlaytest"
)

// startLoopbackPair starts two nodes on real sockets.
func startLoopbackPair(tb testing.TB) (a, b *Node) {
	start := func(name string, seeds ...string) *Node {
		node, err := Start(Config{Name: name, Listen: "127.0.0.1:0", Seeds: seeds, Credentials: overlaytest.Credentials(name)})
		testutil.Must(tb, err)
		tb.Cleanup(func() { node.Close() })
		serveEcho(tb, node)
		return node
	}
	a = start("a")
	b = start("b", a.Addr())
	for deadline := time.After(time.Minute); ; {
		changed := a.Changed()
		if _, ok := a.Route("b"); ok {
			return a, b
		}
		select {
		case <-changed:
		case <-deadline:
			tb.Fatal("the nodes did not link")
		}
	}
}

func dialOverlay(tb testing.TB) net.Conn {
	a, _ := startLoopbackPair(tb)
	conn, err := a.Dial(tb.Context(), "b", "echo")
	testutil.Must(tb, err)
	return conn
}

func dialPlainTLS(tb testing.TB) net.Conn {
	certificate, _ := overlaytest.Credentials("b").Certificate()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{*certificate}})
	testutil.Must(tb, err)
	defer listener.Close()
	go echoAll(listener)
	conn, err := tls.Dial("tcp", listener.Addr().String(), &tls.Config{InsecureSkipVerify: true})
	testutil.Must(tb, err)
	tb.Cleanup(func() { conn.Close() })
	return conn
}

func TestDial_OverLoopbackSockets(t *testing.T) { measureRoundTrip(t, dialOverlay(t)) }

func BenchmarkEcho(b *testing.B) {
	for name, dial := range map[string]func(testing.TB) net.Conn{"overlay": dialOverlay, "plain TLS": dialPlainTLS} {
		b.Run(name+"/round trip", func(b *testing.B) {
			for conn := dial(b); b.Loop(); {
				measureRoundTrip(b, conn)
			}
		})
		b.Run(name+"/bulk", func(b *testing.B) {
			conn, block := dial(b), make([]byte, 1<<20)
			b.SetBytes(int64(len(block)))
			go func() { _, _ = io.Copy(io.Discard, conn) }()
			for b.Loop() {
				if _, err := conn.Write(block); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
