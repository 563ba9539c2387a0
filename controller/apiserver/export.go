package apiserver

import (
	"context"
	"io"
	"slices"

	"panacea/controller/api"
	"panacea/controller/history"
	"panacea/internal/fleet"
	"panacea/internal/recording"
)

func (h *handlers) exportRecording(_ context.Context, q api.PoolQuery) (api.Download, error) {
	p, err := h.findPool(q.Pool)
	if err != nil {
		return api.Download{}, err
	}
	traces, err := p.ListTraces()
	return api.Download{ContentType: "text/csv; charset=utf-8", Write: func(w io.Writer) error {
		return writeTraces(w, traces)
	}}, err
}

// writeTraces unpacks one trace at a time, since a run takes many times the memory of its trace.
func writeTraces(w io.Writer, traces []*history.Trace) error {
	var features []string
	for _, trace := range traces {
		features = append(features, trace.Features...)
	}
	slices.Sort(features)
	return recording.WriteEach(w, slices.Compact(features), func(yield func(fleet.Run) bool) {
		for _, trace := range traces {
			if !yield(trace.ToRun()) {
				return
			}
		}
	})
}
