package agentserver

import (
	"net"
	"testing"
	"testing/synctest"
)

func TestHandshakeLimiter_SerializesAndIgnoresIdlePeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots, computing := make(chan struct{}, 1), make(chan *handshakeLimiter, 3)
		for _, sendsData := range []bool{false, true, true} {
			near, far := net.Pipe()
			defer far.Close()
			go func() {
				limiter := &handshakeLimiter{Conn: near, slots: slots}
				if _, err := limiter.Read(make([]byte, 1)); err == nil {
					computing <- limiter
				}
			}()
			synctest.Wait()
			if sendsData {
				_, _ = far.Write([]byte{0})
			}
		}
		for range 2 {
			synctest.Wait()
			if len(computing) != 1 {
				t.Fatalf("%d handshakes compute at once", len(computing))
			}
			(<-computing).finish()
		}
	})
}
