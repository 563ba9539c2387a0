package haproxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"time"

	"panacea/internal/config"
)

const (
	commandTimeout = 2 * time.Second
	maxReply       = 16 << 20
)

var promptPattern = regexp.MustCompile(`^(master[^>]*)?> $`)

// A session is an interactive connection to HAProxy's runtime API.
type session struct {
	conn   net.Conn
	master bool
}

func dial(ctx context.Context, socket string, tlsConfig *tls.Config) (*session, error) {
	dialer := &net.Dialer{Timeout: commandTimeout}
	var conn net.Conn
	var err error
	switch {
	case config.IsSocketPath(socket):
		conn, err = dialer.DialContext(ctx, "unix", socket)
	case tlsConfig != nil:
		conn, err = (&tls.Dialer{NetDialer: dialer, Config: tlsConfig}).DialContext(ctx, "tcp", socket)
	default:
		conn, err = dialer.DialContext(ctx, "tcp", socket)
	}
	if err != nil {
		return nil, err
	}
	s := &session{conn: conn}
	if _, err := s.execute("prompt"); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// execute returns a command's reply. After an error the session is of no further use.
func (s *session) execute(command string) (string, error) {
	_ = s.conn.SetDeadline(time.Now().Add(commandTimeout)) // a dead connection fails the write
	_, err := io.WriteString(s.conn, command+"\n")
	var reply []byte
	for chunk := make([]byte, 8<<10); err == nil; {
		var n int
		n, err = s.conn.Read(chunk)
		reply = append(reply, chunk[:n]...)
		if bytes.HasSuffix(reply, []byte("> ")) {
			if last := bytes.LastIndexByte(reply, '\n') + 1; promptPattern.Match(reply[last:]) {
				s.master = bytes.HasPrefix(reply[last:], []byte("master"))
				return strings.TrimSpace(string(reply[:last])), nil
			}
		}
		if len(reply) > maxReply {
			err = errors.New("the reply is over 16 MiB")
		}
	}
	s.close()
	return "", fmt.Errorf("%s: %w", command, err)
}

func (s *session) close() { _ = s.conn.Close() }
