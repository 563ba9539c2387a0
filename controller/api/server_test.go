package api

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

type tokenPair struct{ Operator, ReadOnly string }

func testServer(t *testing.T) (*httptest.Server, tokenPair) {
	keyring := openKeyring(t, t.TempDir())
	s, tokens := NewServer(keyring), tokenPair{keyring.Valid()[0], keyring.Valid()[1]}
	Handle(s, Endpoint[EventQuery, EventQuery]{Method: http.MethodGet, Path: "/echo"}, func(_ context.Context, q EventQuery) (EventQuery, error) { return q, nil })
	Handle(s, Hold, func(_ context.Context, c Command) (Affected, error) {
		if c.Target != "web" {
			return Affected{}, NotFound("pool", c.Target)
		}
		return Affected{Pools: []string{c.Target}}, nil
	})
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	return server, tokens
}

func TestGuards(t *testing.T) {
	server, tokens := testServer(t)
	for _, c := range []struct {
		name, method, path, token, body string
		expected                        int
	}{
		{"no token", "GET", "/echo", "", "", 401},
		{"wrong token", "GET", "/echo", tokens.Operator + "x", "", 401},
		{"token in the query", "GET", "/echo?token=" + tokens.Operator, "", "", 401},
		{"reader reads", "GET", "/echo", tokens.ReadOnly, "", 200},
		{"reader acts", "POST", "/v1/hold", tokens.ReadOnly, `{"target":"web"}`, 403},
		{"operator acts", "POST", "/v1/hold", tokens.Operator, `{"target":"web"}`, 200},
		{"preflight", "OPTIONS", "/v1/hold", "", "", 405},
		{"unknown field", "POST", "/v1/hold", tokens.Operator, `{"taget":"web"}`, 400},
		{"unknown parameter", "GET", "/echo?limt=1", tokens.Operator, "", 400},
		{"long reason", "POST", "/v1/hold", tokens.Operator, `{"target":"web","reason":"` + strings.Repeat("x", MaxReasonBytes+1) + `"}`, 400},
		{"large body", "POST", "/v1/hold", tokens.Operator, `{"target":"` + strings.Repeat("x", MaxBodyBytes) + `"}`, 413},
	} {
		request := httptest.NewRequest(c.method, c.path, strings.NewReader(c.body))
		request.Header.Set("Authorization", "Bearer "+c.token)
		recorder := httptest.NewRecorder()
		server.Config.Handler.ServeHTTP(recorder, request)
		if recorder.Code != c.expected || recorder.Header().Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("%s: %d %s, expected %d", c.name, recorder.Code, recorder.Body, c.expected)
		}
	}
}

func TestClientRoundTrip(t *testing.T) {
	server, tokens := testServer(t)
	client, err := NewClient(Access{Address: strings.TrimPrefix(server.URL, "http://"), Token: tokens.Operator})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for _, query := range []EventQuery{{}, {After: new(uint64(0)), Limit: 3, Target: "a/b&c=d", Kind: "due", Warnings: true}} {
		got, err := Call(t.Context(), client, Endpoint[EventQuery, EventQuery]{Method: http.MethodGet, Path: "/echo"}, query)
		if diff := cmp.Diff(query, got); err != nil || diff != "" {
			t.Error(err, diff)
		}
	}
	_, err = Call(t.Context(), client, Hold, Command{Target: "shop"})
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Status != http.StatusNotFound || !strings.Contains(refusal.Message, `"shop"`) {
		t.Errorf("got %v", err)
	}
	server.Close()
	if _, err = Call(t.Context(), client, Hold, Command{}); !errors.Is(err, ErrUnreachable) {
		t.Errorf("got %v", err)
	}
}

func TestTokenNeverTravelsInTheClear(t *testing.T) {
	if url, err := parseAddress("controller.example:7070"); url != "https://controller.example:7070" || err != nil {
		t.Errorf("got %q, %v", url, err)
	}
	if _, err := parseAddress("http://controller.example:7070"); err == nil {
		t.Error("plain HTTP beyond loopback was accepted")
	}
}
