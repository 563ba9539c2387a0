package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"panacea/internal/config"
	"panacea/internal/fleet"
)

// fakeReceiver is an http.RoundTripper that responds with status, or fails if status is zero.
type fakeReceiver struct {
	mu       sync.Mutex
	status   int
	attempts []time.Time
	bodies   [][]byte
	log      bytes.Buffer
}

func (r *fakeReceiver) RoundTrip(request *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attempts = append(r.attempts, time.Now())
	if r.status == 0 {
		return nil, errors.New("connection refused")
	}
	if r.status == http.StatusOK {
		body, _ := io.ReadAll(request.Body)
		r.bodies = append(r.bodies, body)
	}
	return &http.Response{StatusCode: r.status, Header: http.Header{"Retry-After": {"90"}}, Body: http.NoBody}, nil
}

func (r *fakeReceiver) setStatus(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = status
}

func (r *fakeReceiver) countEvents(t *testing.T) (count int) {
	for _, body := range r.bodies {
		var m Message
		if err := json.Unmarshal(body, &m); err != nil {
			t.Fatal(err)
		}
		for _, item := range m.Events {
			count += item.Count
		}
	}
	return count
}

// runHook calls scenario with a running Hook, and returns once the Hook has stopped.
func runHook(t *testing.T, format string, scenario func(*Hook, *fakeReceiver)) *fakeReceiver {
	r := &fakeReceiver{status: http.StatusOK}
	synctest.Test(t, func(t *testing.T) {
		c := config.Webhook{
			URL: "https://hooks.test/s3cret", Format: format, Events: []fleet.EventKind{fleet.EventRejuvenated},
		}
		h := NewHook("paris", c, slog.New(slog.NewTextHandler(&r.log, nil)))
		h.client.Transport = r
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { h.Run(ctx) })
		scenario(h, r)
		stop()
		running.Wait()
	})
	return r
}

func newCrashEvent(message string) fleet.Event {
	return fleet.Event{
		Time: time.Now(), Kind: fleet.EventCrashed, Pool: "web", Instance: "vm/web", Warning: true, Message: message,
	}
}

func TestHook_AggregatesRepeatedEvents(t *testing.T) {
	const seconds = 6 * 3600
	r := runHook(t, "json", func(h *Hook, _ *fakeReceiver) {
		for range seconds {
			h.Enqueue(newCrashEvent("killed"))
			h.Enqueue(fleet.Event{Time: time.Now(), Kind: fleet.EventReady})
			time.Sleep(time.Second)
		}
	})
	if actual := r.countEvents(t); actual != seconds || len(r.bodies) > 13 {
		t.Errorf("%d messages count %d events; expected at most 13 that count %d", len(r.bodies), actual, seconds)
	}
}

func TestHook_RateLimitsTopicsIndependently(t *testing.T) {
	runHook(t, "json", func(h *Hook, r *fakeReceiver) {
		h.Enqueue(newCrashEvent("killed"))
		time.Sleep(5 * time.Second)
		h.Enqueue(newCrashEvent("killed again"))
		h.Enqueue(fleet.Event{Time: time.Now(), Kind: fleet.EventRejuvenated, Pool: "web"})
		synctest.Sleep(batchInterval)
		if len(r.bodies) != 2 || !bytes.Contains(r.bodies[1], []byte("rejuvenated")) ||
			bytes.Contains(r.bodies[1], []byte("again")) {
			t.Errorf("got %s", r.bodies)
		}
	})
}

func TestHook_NeverDelaysUrgentEvents(t *testing.T) {
	runHook(t, "alertmanager", func(h *Hook, r *fakeReceiver) {
		time.Sleep(batchInterval / 2)
		for round := range 10 {
			for _, id := range []string{"vm1/web", "vm2/web"} {
				h.Enqueue(fleet.Event{
					Time: time.Now(), Kind: fleet.EventDue, Pool: "web", Instance: id, Warning: true, Urgent: true,
				})
			}
			synctest.Sleep(batchInterval)
			if len(r.bodies) != round+1 || bytes.Count(r.bodies[round], []byte(`"id":"vm`)) != 2 {
				t.Fatalf("round %d: got %s", round, r.bodies)
			}
		}
		if len(h.digest) > 0 {
			t.Errorf("%d topics remain in the digest, expected none", len(h.digest))
		}
	})
}

func TestHook_LosesNoEventInOutage(t *testing.T) {
	r := runHook(t, "json", func(h *Hook, r *fakeReceiver) {
		r.setStatus(0)
		for range 60 {
			h.Enqueue(newCrashEvent("killed"))
			time.Sleep(time.Minute)
		}
		r.setStatus(http.StatusOK)
		time.Sleep(maxRetryDelay)
	})
	if r.countEvents(t) != 60 || len(r.attempts) > 25 {
		t.Errorf("%d of 60 events arrived, in %d attempts", r.countEvents(t), len(r.attempts))
	}
	if log := r.log.String(); !strings.Contains(log, "connection refused") || strings.Contains(log, "s3cret") {
		t.Errorf("the log should have the cause and not the URL: %s", log)
	}
}

func TestHook_HonorsRetryAfter(t *testing.T) {
	r := runHook(t, "json", func(h *Hook, r *fakeReceiver) {
		r.setStatus(http.StatusTooManyRequests)
		h.Enqueue(newCrashEvent("killed"))
		time.Sleep(2 * time.Minute)
	})
	if gap := r.attempts[1].Sub(r.attempts[0]); gap != 90*time.Second {
		t.Errorf("tried again after %s", gap)
	}
}

func TestSlack_EscapesText(t *testing.T) {
	r := runHook(t, "slack", func(h *Hook, _ *fakeReceiver) { h.Enqueue(newCrashEvent("<!channel> &\r\n*all*")) })
	var actual struct {
		Text   string
		Mrkdwn *bool
	}
	if err := json.Unmarshal(r.bodies[0], &actual); err != nil {
		t.Fatal(err)
	}
	expected := "Panacea at paris\n[warning] web: vm/web crashed: &lt;!channel&gt; &amp; *all*"
	if actual.Text != expected || *actual.Mrkdwn {
		t.Errorf("got %s", r.bodies[0])
	}
}
