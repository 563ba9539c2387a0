// Package api is the controller's HTTP API: its endpoints and types, its server and its client.
package api

import (
	"fmt"
	"net/http"
)

// Endpoint ties a path to the types that go in and come out, for the server and the client alike.
// A GET takes its input from the query and needs the read-only credential. A POST takes JSON and
// needs the operator's.
type Endpoint[In, Out any] struct {
	Method, Path string
	Summary      string
}

// None is an empty input or output.
type None struct{}

// Error is a refusal, as the API sends it.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Invalid returns an error with status 400, for invalid input.
func Invalid(message string) error { return &Error{http.StatusBadRequest, message} }

// NotFound returns an error with status 404, for a name that does not exist.
func NotFound(kind, name string) error {
	return &Error{http.StatusNotFound, fmt.Sprintf("there is no %s %.140q: `panaceactl status` lists them", kind, name)}
}

// Conflict returns an error with status 409, for a request that the current state does not allow.
func Conflict(err error) error { return &Error{http.StatusConflict, err.Error()} }
