package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"

	"github.com/gorilla/schema"
)

// MaxBodyBytes is the largest request body.
const MaxBodyBytes = 64 << 10

// A validator input has limits that hold at every endpoint that takes it.
type validator interface{ check() error }

// Download is an output that is not JSON.
type Download struct {
	ContentType string
	Write       func(io.Writer) error
}

// Route describes an endpoint that has a handler.
type Route struct {
	Method, Path, Summary string
	In, Out               reflect.Type
}

// Server checks credentials and calls handlers. Add every handler before serving.
//
// Credentials travel only in the Authorization header, which a page from another origin can
// neither read nor make a browser add.
type Server struct {
	mux     *http.ServeMux
	keyring *Keyring
	query   *schema.Decoder
	routes  []Route
}

// NewServer returns a server with no endpoints.
func NewServer(keyring *Keyring) *Server {
	s := &Server{mux: http.NewServeMux(), keyring: keyring, query: schema.NewDecoder()}
	s.query.SetAliasTag("json")
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	s.mux.ServeHTTP(w, r)
}

// Routes lists the endpoints added by Handle.
func (s *Server) Routes() []Route { return s.routes }

// HandlePublic adds a handler that needs no credential, and so must reveal nothing.
func (s *Server) HandlePublic(pattern string, handler http.Handler) { s.mux.Handle(pattern, handler) }

// HandleAuthenticated adds a handler that needs a credential: the operator's, unless the method is GET.
func (s *Server) HandleAuthenticated(pattern string, handler http.Handler) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		switch role := s.keyring.roleOf(getBearerToken(r)); {
		case role == Operator || role == ReadOnly && r.Method == http.MethodGet:
			handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), roleKey{}, role)))
		case role == ReadOnly:
			writeError(w, &Error{http.StatusForbidden, "this needs the operator's token, and the read-only one was given"})
		default:
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeError(w, &Error{http.StatusUnauthorized, "a valid token is needed: send the content of " + OperatorTokenFile +
				" or " + ReadOnlyTokenFile + ", from the controller's data_dir, as a bearer token"})
		}
	})
}

func getBearerToken(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	return ""
}

// Handle adds an endpoint. An error that is not an *Error is answered with status 500.
func Handle[In, Out any](s *Server, e Endpoint[In, Out], handler func(context.Context, In) (Out, error)) {
	s.routes = append(s.routes, Route{e.Method, e.Path, e.Summary, reflect.TypeFor[In](), reflect.TypeFor[Out]()})
	s.HandleAuthenticated(e.Method+" "+e.Path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		in, err := decodeInput[In](s, w, r)
		if input, ok := any(in).(validator); ok && err == nil {
			err = input.check()
		}
		if err != nil {
			writeError(w, err)
			return
		}
		out, err := handler(r.Context(), in)
		if err != nil {
			writeError(w, err)
		} else if download, ok := any(out).(Download); !ok {
			writeJSON(w, http.StatusOK, out)
		} else {
			w.Header().Set("Content-Type", download.ContentType)
			if download.Write(w) != nil {
				panic(http.ErrAbortHandler) // so that half a file is not taken for a whole one
			}
		}
	}))
}

func decodeInput[In any](s *Server, w http.ResponseWriter, r *http.Request) (in In, err error) {
	if r.Method != http.MethodPost {
		if err := s.query.Decode(&in, r.URL.Query()); err != nil {
			return in, Invalid("bad query: " + strings.TrimPrefix(err.Error(), "schema: "))
		}
		return in, nil
	}
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, MaxBodyBytes))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&in); {
	case err == nil || errors.Is(err, io.EOF):
		return in, nil
	case errors.As(err, new(*http.MaxBytesError)):
		return in, &Error{http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is over the limit of %d bytes", MaxBodyBytes)}
	default:
		return in, Invalid("bad JSON body: " + err.Error())
	}
}

func writeError(w http.ResponseWriter, err error) {
	refusal, ok := errors.AsType[*Error](err)
	if !ok {
		refusal = &Error{http.StatusInternalServerError, err.Error()}
	}
	writeJSON(w, refusal.Status, refusal)
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	data, err := json.Marshal(body)
	if err != nil {
		writeError(w, fmt.Errorf("encode the answer: %w", err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // the client has left
}
