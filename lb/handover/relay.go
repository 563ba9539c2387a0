package handover

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"panacea/lb"
)

// Only the newest process is connected to other sites. So an earlier one relays to it the requests that no
// local instance can take, on connections that start with the pool's name and a newline.

const maxPoolNameSize = 1024

type relayServer interface{ ServePredecessor(net.Conn) }

// startRelay listens until the predecessor has exited. It returns the address, which is empty on failure:
// the predecessor then uses only local instances.
func (p *Predecessor) startRelay() string {
	address := &net.UnixAddr{Net: "unix", Name: "@panacea-handover-" + rand.Text()}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return ""
	}
	go func() {
		<-p.exited
		listener.Close()
	}()
	go func() {
		for {
			switch conn, err := listener.AcceptUnix(); {
			case err == nil:
				go p.serveRelay(conn)
			case errors.Is(err, net.ErrClosed):
				return
			default:
				time.Sleep(pollInterval) // for descriptors to be freed
			}
		}
	}()
	return address.Name
}

func (p *Predecessor) serveRelay(conn *net.UnixConn) {
	defer conn.Close()
	if checkPeerUser(conn) != nil {
		return
	}
	var pool []byte
	for next := make([]byte, 1); ; pool = append(pool, next[0]) {
		if _, err := io.ReadFull(conn, next); err != nil || len(pool) > maxPoolNameSize {
			return
		}
		if next[0] == '\n' {
			break
		}
	}
	p.mu.Lock()
	server := p.relayServers[string(pool)]
	p.mu.Unlock()
	if server != nil {
		server.ServePredecessor(conn)
	}
}

// newRelayRemote has a share so small that it gets only what no local target takes.
func (s *Successor) newRelayRemote(pool string) lb.Remote {
	return lb.Remote{Site: "successor", Share: math.SmallestNonzeroFloat64, IsSuccessor: true,
		Dial: func(ctx context.Context) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", s.relayAddress)
			if err != nil {
				return nil, err
			}
			if err = checkPeerUser(conn.(*net.UnixConn)); err == nil {
				_, err = io.WriteString(conn, pool+"\n")
			}
			if err != nil {
				conn.Close()
				return nil, err
			}
			return conn, nil
		}}
}

// checkPeerUser requires the peer's UID to be this process's, since an abstract socket has no file permissions.
func checkPeerUser(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer,
			err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err = errors.Join(controlErr, err); err == nil && int(peer.Uid) != os.Geteuid() {
		return errors.New("the relay socket's peer runs as another user")
	}
	return err
}
