package promrange

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
)

const (
	maxResponseBytes = 128 << 20
	queryTimeout     = 3 * time.Minute
)

// httpClient is the api.Client under v1.API. Unlike the library's own it bounds the response, keeps
// the server URL's query in every request, and reads VictoriaMetrics' isPartial.
type httpClient struct {
	server        *url.URL
	token, tenant string
}

func (c httpClient) URL(endpoint string, _ map[string]string) *url.URL {
	u := c.server.JoinPath(endpoint)
	u.RawQuery = ""
	return u
}

func (c httpClient) Do(ctx context.Context, request *http.Request) (*http.Response, []byte, error) {
	request.URL.RawQuery = strings.Trim(request.URL.RawQuery+"&"+c.server.RawQuery, "&")
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	if c.tenant != "" {
		request.Header.Set("X-Scope-OrgID", c.tenant)
	}
	response, err := http.DefaultClient.Do(request.WithContext(ctx))
	if err != nil {
		return nil, nil, errors.Unwrap(err) // without the whole URL
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes+1))
	var envelope struct{ IsPartial bool }
	switch {
	case err != nil:
	case len(body) > maxResponseBytes:
		err = fmt.Errorf("its response is larger than %d MiB: match fewer instances, or use a longer step", maxResponseBytes>>20)
	case json.Unmarshal(body, &envelope) == nil && envelope.IsPartial:
		err = errors.New("its response is partial (isPartial), so runs may be missing: retry when all of its storage nodes are up")
	}
	return response, body, err
}

// queryRange fails if the result may be incomplete.
func queryRange(ctx context.Context, api v1.API, query string, window v1.Range) (model.Matrix, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	value, warnings, _, err := api.QueryRange(ctx, query, window)
	if failure, ok := errors.AsType[*v1.Error](err); ok {
		switch {
		case failure.Type == v1.ErrBadResponse && failure.Detail == "":
			return nil, fmt.Errorf("its response is not in the Prometheus API format: %w", err)
		case failure.Detail != "":
			return nil, fmt.Errorf("%s: %.300q", failure.Msg, strings.TrimSpace(failure.Detail))
		default:
			return nil, &queryError{query, failure}
		}
	} else if err != nil {
		return nil, err
	}
	// Annotations about the query itself have a prefix. Other warnings come from storage that failed.
	for _, warning := range warnings {
		if !strings.HasPrefix(warning, "PromQL info:") && !strings.HasPrefix(warning, "PromQL warning:") {
			return nil, fmt.Errorf("its response may be partial, so runs may be missing: it warns %.300q", warning)
		}
	}
	matrix, isMatrix := value.(model.Matrix)
	if !isMatrix || slices.Contains(matrix, nil) {
		return nil, errors.New("its response is not in the Prometheus API format")
	}
	return matrix, nil
}

// A queryError is the server's rejection of a query.
type queryError struct {
	query string
	cause *v1.Error
}

func (e *queryError) Error() string {
	return fmt.Sprintf("it rejected the query %.200q: %.300q", e.query, e.cause.Msg)
}
