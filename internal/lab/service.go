package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"panacea/internal/sleep"
)

// Headers that the load and the services agree on.
const (
	// IDHeader carries a request's unique id.
	IDHeader = "X-Request-Id"
	// NameHeader names the instance that responded.
	NameHeader = "X-Lab-Instance"
)

const (
	maxBody      = 64 << 20
	leakInterval = 100 * time.Millisecond
	streamEvents = 10
	streamPause  = 50 * time.Millisecond
)

// Service is a web service that ages. It serves /health immediately and without aging, /stream with
// half a second of server-sent events, /socket with a WebSocket's echo, a POST with its body, and a
// GET with the request's id.
type Service struct {
	// Name is sent in NameHeader.
	Name  string
	Fault Fault
	// PerRequest and PerSecond are how much leaks, and Limit is the whole process's use at
	// which it crashes, all in the fault's unit. Every fault needs a limit.
	PerRequest, PerSecond, Limit float64
	// ServiceTime is how long a request sleeps. With Workers, the concurrency limit,
	// it gives the service a capacity that takes no CPU to reach. Zero workers is no limit.
	ServiceTime time.Duration
	Workers     int
	// IdleTimeout closes idle connections; zero keeps them.
	IdleTimeout time.Duration
	// Ledger is a file that gets the id of each request on arrival. Instances may share one.
	Ledger string
}

// Serve speaks HTTP/1.1 and cleartext HTTP/2 until ctx ends or the service crashes with ErrLimit.
// Either way it drops the requests in flight, so only the balancer can prevent their failure.
func (s Service) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	aged, err := newLeak(s.Fault, s.Limit)
	if err != nil {
		return err
	}
	running, crash := context.WithCancelCause(ctx)
	defer crash(nil)
	h := &handler{Service: s, leak: aged, crash: crash, ledger: io.Discard}
	if s.Workers > 0 {
		h.workers = make(chan struct{}, s.Workers)
	}
	if s.Ledger != "" {
		ledger, err := os.OpenFile(s.Ledger, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		if err != nil {
			return fmt.Errorf("open ledger: %w", err)
		}
		defer ledger.Close()
		h.ledger = ledger
	}
	server := &http.Server{Handler: h, IdleTimeout: s.IdleTimeout, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	defer server.Close()
	go func() { crash(server.Serve(listener)) }()
	if s.PerSecond > 0 {
		go h.leakPeriodically(running)
	}
	<-running.Done()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}

type handler struct {
	Service
	leak    *leak
	crash   func(error)
	ledger  io.Writer
	workers chan struct{}
}

func (h *handler) leakPeriodically(ctx context.Context) {
	for last := time.Now(); sleep.For(ctx, leakInterval); {
		now := time.Now()
		if err := h.leak.grow(h.PerSecond * now.Sub(last).Seconds()); err != nil {
			h.crash(err)
		}
		last = now
	}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set(NameHeader, h.Name)
	if r.URL.Path == "/health" {
		fmt.Fprintln(w, "ok")
		return
	}
	id := r.Header.Get(IDHeader)
	if err := errors.Join(h.appendToLedger(id), h.leak.grow(h.PerRequest)); err != nil {
		h.crash(err)
		panic(http.ErrAbortHandler)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if !h.simulateWork(r.Context()) {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "text/plain")
	switch {
	case r.URL.Path == "/stream":
		streamResponse(w, r, id)
	case r.URL.Path == "/socket":
		echoMessages(w, r)
	case r.Method == http.MethodPost:
		_, _ = w.Write(body)
	default:
		_, _ = io.WriteString(w, id)
	}
}

func (h *handler) appendToLedger(id string) error {
	if id == "" {
		return nil
	}
	_, err := io.WriteString(h.ledger, id+"\n")
	return err
}

func (h *handler) simulateWork(ctx context.Context) bool {
	if h.workers != nil {
		select {
		case h.workers <- struct{}{}:
			defer func() { <-h.workers }()
		case <-ctx.Done():
			return false
		}
	}
	return sleep.For(ctx, h.ServiceTime+time.Duration(h.leak.delay.Load()))
}

func streamResponse(w http.ResponseWriter, r *http.Request, id string) {
	w.Header().Set("Content-Type", "text/event-stream")
	for range streamEvents {
		_, _ = io.WriteString(w, formatEvent(id))
		if http.NewResponseController(w).Flush() != nil || !sleep.For(r.Context(), streamPause) {
			return
		}
	}
}

func formatEvent(id string) string { return "data: " + id + "\n\n" }
