package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gorilla/schema"
)

// ErrUnreachable wraps every failure to get an answer from the controller.
var ErrUnreachable = errors.New("cannot reach the controller")

// Client calls one controller's API.
type Client struct {
	// URL has no trailing slash.
	URL   string
	token string
	http  *http.Client
}

// NewClient reads what it needs of the data directory, but does not connect yet.
func NewClient(a Access) (*Client, error) {
	if err := a.applyDefaults(); err != nil {
		return nil, err
	}
	base, err := parseAddress(a.Address)
	if err != nil {
		return nil, err
	}
	token, roots, err := a.Credentials()
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DialContext:           (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		TLSClientConfig:       &tls.Config{RootCAs: roots},
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: (MaxWaitSeconds + 10) * time.Second,
		IdleConnTimeout:       30 * time.Second,
		DisableCompression:    strings.HasPrefix(base, "http://"), // which is loopback
	}
	return &Client{URL: base, token: token, http: &http.Client{Transport: transport}}, nil
}

// DashboardURL opens the dashboard with this client's token. Browsers do not send the fragment.
func (c *Client) DashboardURL() string { return c.URL + "/#token=" + url.QueryEscape(c.token) }

// Close drops idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Call calls an endpoint. A refusal is an *Error.
func Call[In, Out any](ctx context.Context, c *Client, e Endpoint[In, Out], in In) (out Out, err error) {
	body, err := send(ctx, c, e, in)
	if err != nil {
		return out, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&out); errors.As(err, new(*json.SyntaxError)) {
		return out, fmt.Errorf("%w: something else answers at %s: give the address in its api.listen", ErrUnreachable, c.URL)
	} else if err != nil {
		return out, fmt.Errorf("%w: read its answer: %w", ErrUnreachable, err)
	}
	return out, nil
}

// Fetch copies a download to w.
func Fetch[In any](ctx context.Context, c *Client, e Endpoint[In, Download], in In, w io.Writer) error {
	body, err := send(ctx, c, e, in)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(w, body)
	return err
}

func send[In, Out any](ctx context.Context, c *Client, e Endpoint[In, Out], in In) (io.ReadCloser, error) {
	request, err := newRequest(ctx, e.Method, c.URL+e.Path, in)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w at %s: %w", ErrUnreachable, c.URL, errors.Unwrap(err))
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	refusal := &Error{Status: response.StatusCode}
	if json.NewDecoder(io.LimitReader(response.Body, MaxBodyBytes)).Decode(refusal) != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("%s%s answered %s", c.URL, e.Path, response.Status)
	}
	return nil, refusal
}

func newRequest[In any](ctx context.Context, method, address string, in In) (*http.Request, error) {
	if method == http.MethodGet {
		query, encoder := url.Values{}, schema.NewEncoder()
		encoder.SetAliasTag("json")
		if err := encoder.Encode(in, query); err != nil {
			return nil, err
		}
		return http.NewRequestWithContext(ctx, method, address+"?"+query.Encode(), nil)
	}
	body, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	return http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
}
