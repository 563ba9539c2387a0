package federation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"panacea/controller/api"
	"panacea/internal/sleep"
)

const (
	callService     = "federation"
	callTimeout     = 5 * time.Second
	maxRequestSize  = 1 << 20
	maxResponseSize = 32 << 20
	// Limits for guests: clients of sites that have not joined.
	maxGuests           = 32
	maxGuestRequestSize = 64 << 10
)

// A procedure is an RPC between controllers, as JSON over HTTP.
type procedure[In, Out any] string

const (
	reportRPC  procedure[report, reportResponse]  = "/v1/report"
	proposeRPC procedure[command, state]          = "/v1/propose"
	stateRPC   procedure[api.None, state]         = "/v1/state"
	reportsRPC procedure[api.None, reportsBySite] = "/v1/reports"
	modelRPC   procedure[string, []byte]          = "/v1/model"
	joinRPC    procedure[joinRequest, state]      = "/v1/join"
)

// registerHandler serves p on mux. Over the overlay, from is the authenticated name of the calling site.
func registerHandler[In, Out any](
	mux *http.ServeMux, p procedure[In, Out], serve func(ctx context.Context, from string, in In) (Out, error),
) {
	mux.HandleFunc("POST "+string(p), func(w http.ResponseWriter, r *http.Request) {
		var in In
		var out Out
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestSize)).Decode(&in)
		if err == nil {
			out, err = serve(r.Context(), r.RemoteAddr, in)
		}
		if err == nil {
			_ = json.NewEncoder(w).Encode(out) // fails only if the caller disconnected
			return
		}
		status := http.StatusConflict
		if rejection, ok := errors.AsType[*api.Error](err); ok {
			status = rejection.Status
		}
		http.Error(w, err.Error(), status)
	})
}

func callProcedure[In, Out any](
	ctx context.Context, client *http.Client, host string, p procedure[In, Out], in In,
) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+host+string(p), bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	response, err := client.Do(request)
	if err != nil {
		return out, fmt.Errorf("call %s: %w", host, errors.Unwrap(err))
	}
	defer response.Body.Close()
	responseBody, err := io.ReadAll(io.LimitReader(response.Body, maxResponseSize))
	if err != nil {
		return out, fmt.Errorf("call %s: %w", host, err)
	}
	if response.StatusCode != http.StatusOK {
		return out, &api.Error{Status: response.StatusCode, Message: fmt.Sprintf("%.1000s", bytes.TrimSpace(responseBody))}
	}
	err = json.Unmarshal(responseBody, &out)
	return out, err
}

// newClient returns a client whose every connection comes from dial, which must secure it.
func newClient(dial func(ctx context.Context, host string) (net.Conn, error)) *http.Client {
	return &http.Client{Transport: &http.Transport{
		IdleConnTimeout: 30 * time.Second,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			host, _, _ := net.SplitHostPort(address)
			return dial(ctx, host)
		},
	}}
}

func (f *Federation) serveCalls(listener net.Listener, mux http.Handler) {
	server := &http.Server{
		Handler: mux, ErrorLog: slog.NewLogLogger(f.log.Handler(), slog.LevelDebug), MaxHeaderBytes: 4 << 10,
		ReadTimeout: 2 * callTimeout, WriteTimeout: modelTimeout, IdleTimeout: time.Minute,
	}
	f.tasks.Go(func() { _ = server.Serve(listener) }) // returns only after Close
	context.AfterFunc(f.ctx, func() { server.Close() })
}

func (f *Federation) newMemberHandler() *http.ServeMux {
	mux := http.NewServeMux()
	registerHandler(mux, reportRPC, f.manager.handleReport)
	registerHandler(mux, proposeRPC, f.manager.handleProposal)
	registerHandler(mux, reportsRPC, f.manager.freshReports)
	registerHandler(mux, modelRPC, f.serveModel)
	registerHandler(mux, stateRPC, func(context.Context, string, api.None) (state, error) {
		return f.replica.currentState(), nil
	})
	return mux
}

var errNoManager = &api.Error{
	Status:  http.StatusServiceUnavailable,
	Message: "the federation has no manager within reach: most of its voters must be up and connected",
}

// callManager calls p on the current manager.
func (f *Federation) callManager[In, Out any](ctx context.Context, p procedure[In, Out], in In) (out Out, err error) {
	manager := f.reachableManager()
	if manager == "" {
		return out, errNoManager
	}
	return callProcedure(ctx, f.client, manager, p, in)
}

// errOutcomeUnknown has the status of errNoManager, so that every release retries after it. submit compares
// its message with a peer's, so the text is part of the protocol.
var errOutcomeUnknown = &api.Error{
	Status: errNoManager.Status,
	Message: "the change was sent but not confirmed, and may still take effect: check `panaceactl sites`; " +
		errNoManager.Message,
}

// submit proposes c to the manager, and retries during an election. Every command is safe to repeat.
func (f *Federation) submit(ctx context.Context, c command) (state, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	failure := errNoManager
	for {
		s, err := f.callManager(ctx, proposeRPC, c)
		rejection, isRejection := errors.AsType[*api.Error](err)
		if err == nil || isRejection && rejection.Status != errNoManager.Status {
			if err != nil && failure == errOutcomeUnknown {
				// The retry may have been refused because an earlier attempt took effect.
				current, fetchErr := f.callManager(ctx, stateRPC, api.None{})
				if fetchErr == nil && current.hasApplied(c) {
					s, err = current, nil
				}
			}
			f.replica.replaceIfNewer(s)
			return s, err
		}
		if !isRejection || rejection.Message == errOutcomeUnknown.Message {
			failure = errOutcomeUnknown
		}
		if !sleep.For(ctx, tickInterval) {
			return state{}, failure
		}
	}
}

// hasApplied reports whether s shows the effect of c, for the verbs that are rejected when repeated.
func (s state) hasApplied(c command) bool {
	_, isMember := s.Sites[c.Site]
	_, isPinned := s.Pins[c.Pool][c.Site]
	return c.Verb == verbRemove && !isMember || c.Verb == verbUnpin && isMember && !isPinned
}
