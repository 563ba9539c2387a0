package proxy

import "time"

const (
	// disconnectGrace lets a request reach its instance after its client has disconnected.
	disconnectGrace = 250 * time.Millisecond
	// A client that has sent a FIN is first probed after firstProbeDelay, and then at doubling intervals.
	firstProbeDelay  = time.Second
	maxProbeInterval = 16 * time.Second
	// chunkSizePadding may precede any chunk size. It is short, since parsers limit the number of digits.
	chunkSizePadding = "000000"
)

// setActiveExchange sets the exchange to abort if the client disconnects. x may be nil.
func (c *client) setActiveExchange(x *exchange) {
	c.mu.Lock()
	c.exchange = x
	if c.disconnectTimer != nil {
		c.disconnectTimer.Stop()
		c.disconnectTimer = nil
	}
	c.mu.Unlock()
	if x != nil && c.stream.Raw.HungUp() && !c.tcp {
		c.handleHangUp()
	}
}

// handleHangUp runs when the client sends a FIN or a reset. After a FIN the response is still sent, unless a probe
// shows that the client has closed both directions.
func (c *client) handleHangUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.exchange == nil {
		return
	}
	if c.disconnectTimer == nil {
		c.exchange.call.RecordClientClose(time.Now())
	}
	if c.isDisconnected() {
		c.scheduleDisconnectCheckLocked(disconnectGrace)
	} else {
		c.scheduleDisconnectCheckLocked(firstProbeDelay)
	}
}

// isDisconnected needs no probe for another balancer, which never half-closes after a request.
func (c *client) isDisconnected() bool { return c.stream.Raw.Disconnected() || c.listener == nil }

func (c *client) scheduleDisconnectCheckLocked(delay time.Duration) {
	if c.disconnectTimer != nil {
		c.disconnectTimer.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		c.mu.Lock()
		needsProbe := c.disconnectTimer == timer && c.checkDisconnectLocked(delay)
		c.mu.Unlock()
		if needsProbe {
			c.stream.Probe()
		}
	})
	c.disconnectTimer = timer
}

func (c *client) checkDisconnectLocked(lastDelay time.Duration) (needsProbe bool) {
	switch {
	case c.exchange.uploadPending.Load() && !c.stream.Raw.Disconnected():
		// What the client sent before its FIN must still reach the instance.
		c.scheduleDisconnectCheckLocked(lastDelay)
		return false
	case c.isDisconnected():
		c.exchange.call.Abort(errClientClosed)
		return false
	}
	c.scheduleDisconnectCheckLocked(min(2*lastDelay, maxProbeInterval))
	return true
}

func (c *client) abortExchange() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.exchange != nil {
		c.exchange.call.Abort(errClientClosed)
	}
}
