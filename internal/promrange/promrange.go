// Package promrange reads a range of a service's metrics from a Prometheus server, as a recording.
package promrange

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
)

const (
	// MaxPoints bounds the points read for one column, over all its series.
	MaxPoints = 2_000_000
	// Prometheus refuses a query for more than 11,000 points of a series.
	pointsPerQuery = 10_000
	minStep        = 15 * time.Second

	// StartColumn is queried but not written to the recording: a change in its value begins a new run.
	StartColumn = "start_time"
)

// Range specifies the server, queries and time range to read.
type Range struct {
	// URL is the server's, up to /api. It may hold a user and password, and a query that every request gets.
	URL string
	// Token, if set, is sent as a bearer token.
	Token string
	// Tenant, if set, is sent as X-Scope-OrgID, which Mimir and Cortex require.
	Tenant string
	// Match is label matchers, such as job="shop", for the default queries. If empty, only Queries are read.
	Match string
	// Queries gives PromQL for a recording's columns, in addition to or instead of the defaults. An empty one drops a default.
	Queries     map[string]string
	From, Until time.Time
	// Step is the time between samples. Zero means 15 s, or as much more as keeps the range to one query.
	Step time.Duration
}

// Write reads the range and writes it to w as a recording, with a run for each process lifetime of each instance.
func (r Range) Write(ctx context.Context, w io.Writer) error {
	server, err := url.Parse(r.URL)
	if err != nil || server.Host == "" || server.Scheme != "http" && server.Scheme != "https" {
		return errors.New("the Prometheus address must be a URL, such as http://localhost:9090")
	}
	span := r.Until.Sub(r.From)
	r.Step = cmp.Or(r.Step, max(minStep, (span/pointsPerQuery+time.Second).Truncate(time.Second)))
	if span <= 0 || r.Step < time.Millisecond || span/r.Step > MaxPoints {
		return fmt.Errorf("the range must hold between 1 and %d steps", MaxPoints)
	}
	api, queries := v1.NewAPI(httpClient{server, r.Token, r.Tenant}), r.buildQueries()
	var found []series
	for _, column := range slices.Sorted(maps.Keys(queries)) {
		some, err := r.readColumn(ctx, api, column, queries[column])
		if err != nil {
			return fmt.Errorf("read %s from Prometheus at %s: %w", column, redactURL(*server), err)
		}
		found = append(found, some...)
	}
	instances, err := joinSeries(found, r.Queries)
	if err != nil {
		return err
	}
	if len(instances) == 0 {
		return fmt.Errorf("nothing measures memory, heap, threads or descriptors for {%s} between %s and %s: "+
			"check the labels, or specify a query",
			r.Match, r.From.Format(time.RFC3339), r.Until.Format(time.RFC3339))
	}
	return writeRuns(w, instances)
}

// redactURL hides the password and the query, which may hold a key.
func redactURL(server url.URL) string {
	server.RawQuery = ""
	return server.Redacted()
}

func (r Range) buildQueries() map[string]columnQuery {
	queries := map[string]columnQuery{}
	if match := strings.Trim(r.Match, "{} "); match != "" {
		queries = buildDefaultQueries(match)
	}
	for column, text := range r.Queries {
		query := columnQuery{values: text}
		if slices.Contains(instanceColumns, column) {
			query.timestamps = "timestamp(" + text + "\n)" // text may end in a comment
		}
		queries[column] = query
	}
	maps.DeleteFunc(queries, func(_ string, query columnQuery) bool { return query.values == "" })
	return queries
}

// readColumn returns a column's series, each with its scrape times if query has a timestamp expression.
func (r Range) readColumn(ctx context.Context, api v1.API, column string, query columnQuery) ([]series, error) {
	found, err := r.readSeries(ctx, api, column, query.values)
	if err != nil || len(found) == 0 || query.timestamps == "" {
		return found, err
	}
	timestamps, err := r.readSeries(ctx, api, column, query.timestamps)
	if rejection, ok := errors.AsType[*queryError](err); ok && rejection.cause.Type == v1.ErrBadData {
		return found, nil // a scalar has no timestamp
	}
	byLabels := map[model.Fingerprint][]model.SamplePair{}
	for _, s := range timestamps {
		byLabels[s.labels.Fingerprint()] = s.points
	}
	for i := range found {
		found[i].scrapeTimes = byLabels[found[i].labels.Fingerprint()]
	}
	return found, err
}

// readSeries returns a query's series, in as many requests as the range takes.
func (r Range) readSeries(ctx context.Context, api v1.API, column, query string) (found []series, err error) {
	index, points := map[model.Fingerprint]int{}, 0
	for from := r.From; !from.After(r.Until); from = from.Add(pointsPerQuery * r.Step) {
		until := from.Add(min((pointsPerQuery-1)*r.Step, r.Until.Sub(from)))
		matrix, err := queryRange(ctx, api, query, v1.Range{Start: from, End: until, Step: r.Step})
		if err != nil {
			return nil, err
		}
		for _, stream := range matrix {
			delete(stream.Metric, model.MetricNameLabel)
			key := stream.Metric.Fingerprint()
			if _, known := index[key]; !known {
				index[key], found = len(found), append(found, series{column: column, labels: stream.Metric})
			}
			found[index[key]].points = append(found[index[key]].points, stream.Values...)
			points += len(stream.Values)
		}
		if points > MaxPoints {
			return nil, fmt.Errorf("more than %d points: match fewer instances, or use a longer step", MaxPoints)
		}
	}
	// Metrics whose names differ are merged above, and may overlap in time.
	for _, s := range found {
		slices.SortStableFunc(s.points, func(a, b model.SamplePair) int { return cmp.Compare(a.Timestamp, b.Timestamp) })
	}
	return found, nil
}
