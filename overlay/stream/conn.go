package stream

import (
	"bytes"
	"net"
	"os"
	"time"
)

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.readDeadline.isExpired():
			return 0, os.ErrDeadlineExceeded
		case c.receiveBuffer.Len() > 0:
			n := copy(p, c.receiveBuffer.Next(len(p)))
			if c.err == nil && c.receiveLimit()-c.lastSentLimit >= 2*ackThreshold {
				c.sendSegment(Segment{})
			}
			return n, nil
		case c.err != nil:
			return 0, c.err
		}
		c.changed.Wait()
	}
}

// Write implements net.Conn.
func (c *Conn) Write(p []byte) (int, error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	writtenCount := 0
	for {
		switch {
		case c.closed:
			return writtenCount, net.ErrClosed
		case c.err != nil:
			return writtenCount, c.err
		case c.writeDeadline.isExpired():
			return writtenCount, os.ErrDeadlineExceeded
		case c.sendBuffer.Len() == 0:
			c.stalledTicks = 0
		}
		size := min(len(p)-writtenCount, windowSize-c.sendBuffer.Len())
		c.sendBuffer.Write(p[writtenCount:][:size])
		c.flush()
		writtenCount += size
		if writtenCount == len(p) {
			return writtenCount, nil
		}
		c.changed.Wait()
	}
}

// Close does not block. Data already written is still delivered.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed, c.stalledTicks, c.receiveBuffer = true, 0, bytes.Buffer{}
	c.setDeadline(&c.readDeadline, time.Time{})
	c.setDeadline(&c.writeDeadline, time.Time{})
	if c.err == nil {
		c.flush()
	}
	c.changed.Broadcast()
	return nil
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.options.Local }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.options.Remote }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.readDeadline, &c.writeDeadline)
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.readDeadline) }

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeDeadline) }

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) isExpired() bool { return !d.at.IsZero() && time.Until(d.at) <= 0 }

func (c *Conn) setDeadlines(t time.Time, deadlines ...*deadline) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	for _, d := range deadlines {
		c.setDeadline(d, t)
	}
	return nil
}

func (c *Conn) setDeadline(d *deadline, t time.Time) {
	d.at = t
	switch {
	case t.IsZero():
		if d.timer != nil {
			d.timer.Stop()
		}
	case d.timer != nil:
		d.timer.Reset(time.Until(t))
	default:
		d.timer = time.AfterFunc(time.Until(t), func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.changed.Broadcast()
		})
	}
}
