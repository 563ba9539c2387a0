// Package dockerapi calls the few Docker Engine endpoints that Panacea needs. The official client
// would double the agent's size.
package dockerapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// maxAPIMinor makes 1.52, the version of Docker 29, the newest API version that the client requests.
const maxAPIMinor = 52

// ErrNotFound is wrapped by the error for a container or image that does not exist.
var ErrNotFound = errors.New("not found")

// Client talks to one engine.
type Client struct{ http *http.Client }

// New returns a client of the engine at a Unix socket. It holds no connection between calls.
func New(socket string) Client {
	return Client{&http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}}
}

// Container is what Inspect returns.
type Container struct {
	ID    string `json:"Id"`
	State struct {
		Running, Restarting, OOMKilled bool
		Pid, ExitCode                  int
	}
	Config     struct{ StopSignal string }
	HostConfig struct{ AutoRemove bool }
}

// Inspect describes a container.
func (c Client) Inspect(ctx context.Context, name string) (Container, error) {
	var container Container
	err := c.callJSON(ctx, http.MethodGet, containerPath(name)+"/json", nil, &container)
	return container, err
}

// Start starts a container, unless it is running.
func (c Client) Start(ctx context.Context, name string) error {
	return c.callJSON(ctx, http.MethodPost, containerPath(name)+"/start", nil, nil)
}

// Stop sends a container its stop signal, and kills it after timeout.
func (c Client) Stop(ctx context.Context, name string, timeout time.Duration) error {
	return c.callJSON(ctx, http.MethodPost, containerPath(name)+"/stop?t="+formatSeconds(timeout), nil, nil)
}

// Restart is Stop and Start in one call, which does not remove a container created with --rm.
func (c Client) Restart(ctx context.Context, name string, timeout time.Duration) error {
	return c.callJSON(ctx, http.MethodPost, containerPath(name)+"/restart?t="+formatSeconds(timeout), nil, nil)
}

// formatSeconds rounds d up to whole seconds.
func formatSeconds(d time.Duration) string {
	return strconv.Itoa(int((d + time.Second - 1) / time.Second))
}

func containerPath(name string) string { return "/containers/" + url.PathEscape(name) }

func (c Client) callJSON(ctx context.Context, method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
	}
	return c.sendRequest(ctx, method, path, "application/json", &body, out)
}

func (c Client) sendRequest(ctx context.Context, method, path, contentType string, body io.Reader, out any) error {
	response, err := c.doVersioned(ctx, method, path, contentType, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if out == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(out)
}

// doVersioned negotiates the API version for each request, as the engine may be upgraded at any time.
// It returns an error for a status of 400 or more; otherwise the caller closes the response's body.
func (c Client) doVersioned(
	ctx context.Context, method, path, contentType string, body io.Reader,
) (*http.Response, error) {
	ping, err := c.do(ctx, http.MethodGet, "/_ping", contentType, nil)
	if err != nil {
		return nil, err
	}
	ping.Body.Close()
	response, err := c.do(ctx, method, selectVersionPrefix(ping.Header.Get("Api-Version"))+path, contentType, body)
	if err != nil || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	defer response.Body.Close()
	errorBody := struct{ Message string }{response.Status}
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&errorBody) // on failure, Message is the HTTP status
	if response.StatusCode == http.StatusNotFound {
		return nil, fmt.Errorf("docker: %w: %s", ErrNotFound, errorBody.Message)
	}
	return nil, fmt.Errorf("docker: %s", errorBody.Message)
}

// selectVersionPrefix returns the path prefix for the lower of engineVersion and the client's
// maximum. It is empty if the engine reports no version.
func selectVersionPrefix(engineVersion string) string {
	minor, err := strconv.Atoi(strings.TrimPrefix(engineVersion, "1."))
	if err != nil {
		return ""
	}
	return "/v1." + strconv.Itoa(min(minor, maxAPIMinor))
}

func (c Client) do(ctx context.Context, method, path, contentType string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://docker"+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", contentType)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("docker: %w", errors.Unwrap(err))
	}
	return response, nil
}
