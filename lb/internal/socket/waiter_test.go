package socket

import "testing"

func TestUnpark_KeepsNextOwnersCallback(t *testing.T) {
	c, woken := new(Conn), false
	tunnel := func() { woken = true }
	client := func() {
		c.reads.ready.Store(false)
		c.Park(&tunnel)
	}
	// All this happens while the client's first worker is still within Park.
	c.reads.resumeFunc.Store(&client)
	c.Wake()
	if c.reads.unpark(&client) {
		t.Error("the client took back a connection that is now the tunnel's")
	}
	c.Wake()
	if !woken {
		t.Error("the tunnel was not woken")
	}
}
