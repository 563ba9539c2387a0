package socket

import (
	"crypto/tls"
	"io"
	"net"
	"path/filepath"
	"testing"

	"panacea/internal/certtest"
	"panacea/internal/testutil"
)

// coalescingConn sends the end of the handshake along with what follows it.
type coalescingConn struct {
	net.Conn
	writes   int
	buffered []byte
}

func (j *coalescingConn) Write(p []byte) (int, error) {
	j.writes++
	if j.writes == 2 {
		j.buffered = append(j.buffered, p...)
		return len(p), nil
	}
	_, err := j.Conn.Write(append(j.buffered, p...))
	j.buffered = nil
	return len(p), err
}

func TestAcceptTLS_KeepsDataSentWithHandshake(t *testing.T) {
	cert, key := filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	testutil.Must(t, certtest.Write(cert, key, "localhost"))
	pair, err := tls.LoadX509KeyPair(cert, key)
	testutil.Must(t, err)
	poller, err := NewPoller(0)
	testutil.Must(t, err)
	defer poller.Close()
	local, external := net.Pipe()
	conn, _, err := poller.Bridge(local)
	testutil.Must(t, err)
	go func() {
		defer external.Close()
		_, _ = io.WriteString(tls.Client(&coalescingConn{Conn: external}, &tls.Config{InsecureSkipVerify: true}), "early")
	}()

	s := Stream{Raw: conn}
	testutil.Must(t, s.AcceptTLS(&tls.Config{Certificates: []tls.Certificate{pair}, SessionTicketsDisabled: true}))
	testutil.Must(t, s.Fill())
	if string(s.Bytes()) != "early" {
		t.Errorf("read %q", s.Bytes())
	}
}
