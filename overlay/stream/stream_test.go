package stream

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// newConnPair connects two ends by a path that drops, duplicates or reorders a fraction faultRate of the
// segments.
func newConnPair(seed uint64, faultRate float64) (a, b *Conn, stop func()) {
	var ends [2]*Conn
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range ends {
		ends[i] = New(Options{Initiator: i == 0, Send: func(s Segment) {
			mu.Lock()
			defer mu.Unlock()
			s, _ = Parse(s.Append(nil))
			delays := []time.Duration{time.Millisecond}
			if random.Float64() < faultRate {
				delays = [][]time.Duration{{}, {time.Millisecond, time.Second}, {50 * time.Millisecond}}[random.IntN(3)]
			}
			for _, delay := range delays {
				time.AfterFunc(delay+time.Duration(s.Offset%(1<<30)>>10), func() { ends[1-i].Receive(s) })
			}
		}})
	}
	for _, end := range ends {
		go func() {
			for end.Tick() {
				time.Sleep(100 * time.Millisecond)
			}
		}()
	}
	return ends[0], ends[1], func() {
		ends[0].Abort(net.ErrClosed)
		ends[1].Abort(net.ErrClosed)
		time.Sleep(2 * time.Second)
	}
}

func TestConn_DeliversAllDataOverLossyPath(t *testing.T) {
	sent := make([]byte, windowSize+200_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			a, b, stop := newConnPair(seed, float64(seed)/30)
			defer stop()
			go func() {
				_, _ = a.Write(sent)
				a.Close()
			}()
			time.Sleep(time.Duration(seed%2) * 5 * time.Second) // lets the window fill
			if got, err := io.ReadAll(b); !bytes.Equal(got, sent) || !errors.Is(err, ErrReset) {
				t.Fatalf("seed %d: got %d of %d bytes, or the wrong ones: %v", seed, len(got), len(sent), err)
			}
		})
	}
}

func TestWrite_BlocksWhenWindowIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _, stop := newConnPair(0, 0)
		defer stop()
		_ = a.SetWriteDeadline(time.Now().Add(time.Minute))
		if n, err := a.Write(make([]byte, 3*windowSize)); n != 2*windowSize || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("wrote %d bytes: %v", n, err)
		}
	})
}

func TestRead_InterruptedByDeadlineAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _, stop := newConnPair(0, 0)
		defer stop()
		time.AfterFunc(time.Second, func() { _ = a.SetDeadline(time.Unix(1, 0)) })
		if _, err := a.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("past the deadline: %v", err)
		}
		_ = a.SetDeadline(time.Time{})
		time.AfterFunc(time.Second, func() { a.Close() })
		if _, err := a.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func FuzzReceive(f *testing.F) {
	f.Add(Segment{Data: []byte("hello"), Ack: 2}.Append(nil), Segment{Offset: 3, Flags: Gap, Data: []byte("lo!")}.Append(nil))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		c := New(Options{Send: func(Segment) {}})
		_, _ = c.Write([]byte("request"))
		for _, data := range [][]byte{first, second} {
			if s, err := Parse(data); err == nil {
				c.Receive(s)
			}
		}
		if c.acked > c.sent || c.sent > c.writeOffset() || c.writeOffset() != 7 ||
			c.receiveBuffer.Len() > len(first)+len(second) {
			t.Errorf("acked %d, sent %d, written %d, holding %d", c.acked, c.sent, c.writeOffset(), c.receiveBuffer.Len())
		}
	})
}
