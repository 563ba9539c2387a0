// Package notify posts events to webhooks, with retries and rate limiting.
package notify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"panacea/internal/backoff"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

const (
	// batchInterval lets the events of one incident share a message.
	batchInterval = 2 * time.Second
	maxRetryDelay = 5 * time.Minute
	postTimeout   = 10 * time.Second
	// lastPostTimeout bounds the delay that a webhook adds to a shutdown.
	lastPostTimeout = time.Second
	maxItemsPerPost = 20
)

// Hook is one webhook. It is safe for concurrent use.
type Hook struct {
	// Failures counts the posts that have failed.
	Failures atomic.Uint64
	// ListActive, if set before Run, returns an urgent event for each condition that still needs an
	// operator. Their alerts keep firing in Alertmanager.
	ListActive func() []fleet.Event

	site   string
	config config.Webhook
	client *http.Client
	log    *slog.Logger

	mu     sync.Mutex
	digest digest

	// alerts is nil unless the format is alertmanager. Only Run uses it and resentAt.
	alerts   *alertTracker
	resentAt time.Time
}

// NewHook returns a Hook, which buffers enqueued events until Run is called.
func NewHook(site string, c config.Webhook, log *slog.Logger) *Hook {
	// Following a redirect would turn the POST into a GET, and silently drop its body.
	rejectRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client := &http.Client{Timeout: postTimeout, CheckRedirect: rejectRedirect}
	h := &Hook{site: site, config: c, log: log, digest: digest{}, client: client}
	if c.Format == "alertmanager" {
		h.alerts, h.resentAt = &alertTracker{firing: map[topic]Item{}}, time.Now()
	}
	return h
}

// Enqueue adds e to the digest if it is a warning or of a configured kind. It does not block on the
// network.
func (h *Hook) Enqueue(e fleet.Event) {
	if e.Warning || slices.Contains(h.config.Events, e.Kind) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.digest.add(e)
	}
}

// Run posts until ctx ends.
func (h *Hook) Run(ctx context.Context) {
	for delay := batchInterval; ; {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			last, cancel := context.WithTimeout(context.Background(), lastPostTimeout)
			defer cancel()
			_ = h.flush(last, true) // the events are in the log as well
			return
		}
		err := h.flush(ctx, false)
		if err == nil {
			err = h.resendAlerts(ctx)
		}
		if err == nil || ctx.Err() != nil {
			delay = batchInterval
			continue
		}
		h.Failures.Add(1)
		statusErr, _ := errors.AsType[statusError](err)
		delay = backoff.Next(delay, statusErr.retryAfter, maxRetryDelay)
		h.log.Warn("a webhook failed, and will be tried again", "in", delay, "error", err)
	}
}

func (h *Hook) flush(ctx context.Context, last bool) error {
	h.mu.Lock()
	items := h.digest.listDue(time.Now(), last)
	h.mu.Unlock()
	items = items[:min(len(items), maxItemsPerPost)]
	if len(items) == 0 {
		return nil
	}
	body, err := encoders[h.config.Format](Message{h.site, items})
	if err == nil {
		err = h.post(ctx, body)
	}
	if err == nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.digest.markSent(items)
		if h.alerts != nil {
			h.alerts.add(items)
		}
	}
	return err
}

type statusError struct {
	message    string
	retryAfter time.Duration
}

func (r statusError) Error() string { return r.message }

func (h *Hook) post(ctx context.Context, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.config.URL, bytes.NewReader(body))
	if err != nil {
		return stripURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := h.client.Do(request)
	if err != nil {
		return stripURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode < http.StatusMultipleChoices {
		return nil
	}
	// Both are only hints, and may be absent.
	responseBody, _ := io.ReadAll(io.LimitReader(response.Body, 200))
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	if response.StatusCode < http.StatusBadRequest || response.StatusCode == http.StatusNotFound {
		responseBody = nil // such pages tend to quote the URL
	}
	return statusError{fmt.Sprintf("%s %s", response.Status, responseBody), time.Duration(seconds) * time.Second}
}

// stripURL removes the URL, which may contain a secret, from err.
func stripURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}
