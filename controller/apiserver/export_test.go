package apiserver

import (
	"errors"
	"strings"
	"testing"
	"time"

	"panacea/controller/history"
	"panacea/internal/fleet"
	"panacea/internal/recording"
)

func TestWriteTraces_IncludesAllFeatures(t *testing.T) {
	var traces []*history.Trace
	var runs []fleet.Run
	for _, feature := range []string{"queue", "=cache", "queue"} {
		trace := &history.Trace{Instance: "vm/a", Run: fleet.RunID{PID: len(runs)}}
		trace.Add(fleet.Sample{Time: time.Unix(1, 0), Features: map[string]float64{feature: 1}})
		traces, runs = append(traces, trace), append(runs, trace.ToRun())
	}
	var got, expected strings.Builder
	if err := errors.Join(writeTraces(&got, traces), recording.Write(&expected, runs)); err != nil || got.String() != expected.String() {
		t.Errorf("got %v and\n%s\nwant\n%s", err, &got, &expected)
	}
}
