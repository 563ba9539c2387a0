package dockerapi

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
)

// Spec is a container to create, with the Engine API's field names.
type Spec struct {
	Image      string
	Entrypoint []string
	Labels     map[string]string
	HostConfig struct {
		Init               bool
		Binds              []string
		NetworkMode        string
		Memory, MemorySwap int64
		NanoCpus           int64
		RestartPolicy      struct{ Name string }
	}
}

// Summary is a container as List returns it.
type Summary struct {
	ID     string `json:"Id"`
	Labels map[string]string
	// State is created, restarting, running, removing, paused, exited or dead.
	State string
}

// Create creates a container without starting it, and returns its ID.
func (c Client) Create(ctx context.Context, name string, spec Spec) (string, error) {
	var created Container
	err := c.callJSON(ctx, http.MethodPost, "/containers/create?name="+url.QueryEscape(name), spec, &created)
	return created.ID, err
}

// Unpack extracts a tar archive at the root of a container.
func (c Client) Unpack(ctx context.Context, name string, archive io.Reader) error {
	return c.sendRequest(ctx, http.MethodPut, containerPath(name)+"/archive?path=/", "application/x-tar", archive, nil)
}

// List returns the containers, running or not, that have all the KEY=value labels.
func (c Client) List(ctx context.Context, labels ...string) (containers []Summary, err error) {
	filters, err := json.Marshal(map[string][]string{"label": labels})
	if err == nil {
		path := "/containers/json?all=1&filters=" + url.QueryEscape(string(filters))
		err = c.callJSON(ctx, http.MethodGet, path, nil, &containers)
	}
	return containers, err
}

// Remove kills a container, and removes it with its anonymous volumes.
func (c Client) Remove(ctx context.Context, name string) error {
	return c.callJSON(ctx, http.MethodDelete, containerPath(name)+"?force=1&v=1", nil, nil)
}
