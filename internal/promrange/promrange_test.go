package promrange

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// readFromFakeServer reads four steps from a server that answers each query with the series given for it.
func readFromFakeServer(t *testing.T, responses, queries map[string]string) (string, error) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/prefix/api/v1/query_range" || r.Header.Get("Authorization") != "Bearer secret" {
			http.Error(w, "who?", http.StatusUnauthorized)
			return
		}
		fmt.Fprintf(w, `{"status":"success","data":{"resultType":"matrix","result":[%s]}}`, responses[r.FormValue("query")])
	}))
	defer server.Close()
	var out strings.Builder
	err := Range{URL: server.URL + "/prefix", Token: "secret", Queries: queries, From: time.Unix(0, 0),
		Until: time.Unix(45, 0)}.Write(t.Context(), &out)
	return out.String(), err
}

func TestWrite_JoinsSeriesAndSplitsRuns(t *testing.T) {
	got, err := readFromFakeServer(t, map[string]string{
		"used": `{"metric":{"__name__":"used","instance":"a","job":"j"},"values":[[0,"50"],[15,"95"],[30,"10"],[45,"NaN"]]},
			{"metric":{"instance":"=b","job":"j"},"values":[[15,"20"],[45,"99"]]}`,
		"limit": `{"metric":{},"values":[[0,"100"],[15,"100"],[30,"+Inf"],[45,"100"]]}`,
		"start": `{"metric":{"instance":"a"},"values":[[0,"1"],[15,"1.5"],[30,"25"],[45,"25"]]}`,
	}, map[string]string{"memory_bytes": "used", "memory_limit_bytes": "limit", StartColumn: "start"})
	expected := `run,time,memory_bytes,memory_limit_bytes,event
a#1,1970-01-01T00:00:00Z,50,100,
a#1,1970-01-01T00:00:15Z,95,100,crash
'=b#1,1970-01-01T00:00:15Z,20,100,
'=b#1,1970-01-01T00:00:45Z,99,100,
a#2,1970-01-01T00:00:30Z,10,,
a#2,1970-01-01T00:00:45Z,,100,
`
	if got != expected || err != nil {
		t.Errorf("got %v and\n%s\nexpected\n%s", err, got, expected)
	}
}

func TestWrite_ErrorsNameCause(t *testing.T) {
	used := `{"metric":{"instance":"a"},"values":[[0,"1"]]}`
	for expected, responses := range map[string]map[string]string{
		"nothing measures":                 {},
		"sum it by (instance)":             {"used": used, "rate": `{"metric":{"instance":"a","code":"200"},"values":[[0,"1"]]}`},
		"not in the Prometheus API format": {"used": "<html>"},
	} {
		if _, err := readFromFakeServer(t, responses,
			map[string]string{"memory_bytes": "used", "requests_per_second": "rate"}); err == nil ||
			!strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestWrite_DropsRepeatedSamples(t *testing.T) {
	actual, err := readFromFakeServer(t, map[string]string{
		"used":              `{"metric":{"instance":"a"},"values":[[15,"50"],[30,"95"],[45,"95"]]}`,
		"timestamp(used\n)": `{"metric":{"instance":"a"},"values":[[15,"2"],[30,"17.5"],[45,"17.5"]]}`,
	}, map[string]string{"memory_bytes": "used"})
	expected := "run,time,memory_bytes,event\na#1,1970-01-01T00:00:02Z,50,\na#1,1970-01-01T00:00:17.5Z,95,\n"
	if actual != expected || err != nil {
		t.Errorf("error %v and recording\n%s\nexpected\n%s", err, actual, expected)
	}
}

func TestWrite_RejectsPartialResponses(t *testing.T) {
	for _, test := range []struct{ tenant, fields, expectedError string }{
		{"team", `"warnings":["PromQL info: metric might not be a counter"],`, ""},
		{"team", `"warnings":["store 3 is unreachable"],`, "store 3 is unreachable"},
		{"team", `"isPartial":true,`, "isPartial"},
		{"", "", "no org id"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method != http.MethodGet:
				w.WriteHeader(http.StatusMethodNotAllowed)
			case r.Header.Get("X-Scope-OrgID") != "team" || r.URL.Query().Get("extra_label") != "env=prod":
				http.Error(w, "no org id", http.StatusUnauthorized)
			default:
				fmt.Fprintf(w, `{"status":"success",%s"data":{"resultType":"matrix","result":[{"metric":{},"values":[[0,"0"]]}]}}`, test.fields)
			}
		}))
		source := Range{URL: server.URL + "?extra_label=env=prod", Tenant: test.tenant,
			Queries: map[string]string{"fds": "fds"}, From: time.Unix(0, 0), Until: time.Unix(45, 0)}
		err := source.Write(t.Context(), new(strings.Builder))
		server.Close()
		if (err == nil) != (test.expectedError == "") || !strings.Contains(fmt.Sprint(err), test.expectedError) {
			t.Errorf("error %v, expected %q", err, test.expectedError)
		}
	}
}
