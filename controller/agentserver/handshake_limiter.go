package agentserver

import "net"

// handshakeLimiter bounds the handshakes that use the CPU concurrently. When a whole fleet connects at
// once, they would otherwise all time out together, and starve the connected agents until those reconnect
// too. A slot is held from the end of a read to the next read or write, so a slow peer holds none.
type handshakeLimiter struct {
	net.Conn
	slots     chan struct{} // nil once the handshake is over
	holdsSlot bool
}

func (l *handshakeLimiter) Read(p []byte) (int, error) {
	l.releaseSlot()
	n, err := l.Conn.Read(p)
	if l.slots != nil && err == nil {
		l.slots <- struct{}{}
		l.holdsSlot = true
	}
	return n, err
}

func (l *handshakeLimiter) Write(p []byte) (int, error) {
	l.releaseSlot()
	return l.Conn.Write(p)
}

func (l *handshakeLimiter) releaseSlot() {
	if l.holdsSlot {
		l.holdsSlot = false
		<-l.slots
	}
}

// finish disables the limit, after which the connection is safe for concurrent use.
func (l *handshakeLimiter) finish() {
	l.releaseSlot()
	l.slots = nil
}
