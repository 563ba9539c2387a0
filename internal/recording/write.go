package recording

import (
	"encoding/csv"
	"io"
	"iter"
	"maps"
	"slices"
	"strconv"

	"panacea/internal/fleet"
)

// Write writes runs as a recording, with times in Unix seconds. Each run needs a label of its own.
func Write(w io.Writer, runs []fleet.Run) error {
	return WriteEach(w, FeatureNames(runs), slices.Values(runs))
}

// WriteEach is Write for more runs than should be in memory at once, given their further features.
func WriteEach(w io.Writer, featureNames []string, runs iter.Seq[fleet.Run]) error {
	featureNames = slices.DeleteFunc(featureNames, func(name string) bool {
		_, standard := standardNames[normalizeName(stripLabels(name))]
		return standard && name != fleet.GenerationTime
	})
	row := []string{runColumn, timeColumn}
	for _, m := range measures {
		row = append(row, m.name)
	}
	for _, name := range featureNames {
		row = append(row, Text(name))
	}
	out := csv.NewWriter(w)
	if err := out.Write(append(row, eventColumn)); err != nil {
		return err
	}
	for run := range runs {
		for i := range run.Samples {
			sample := &run.Samples[i]
			row = append(row[:0], Text(run.Label), formatReading(fleet.Known(float64(sample.Time.UnixMicro())/1e6)))
			for _, m := range measures {
				row = append(row, formatReading(*m.field(sample)))
			}
			for _, name := range featureNames {
				value, known := sample.Features[name]
				row = append(row, formatReading(fleet.Reading{Value: value, Known: known}))
			}
			event := fleet.Censored
			if i == len(run.Samples)-1 {
				event = run.Ending
			}
			row = append(row, string(event))
			if err := out.Write(row); err != nil {
				return err
			}
		}
	}
	out.Flush()
	return out.Error()
}

// FeatureNames returns the sorted names of the further features that occur in runs.
func FeatureNames(runs []fleet.Run) []string {
	names := map[string]bool{}
	for _, run := range runs {
		for i := range run.Samples {
			for name := range run.Samples[i].Features {
				names[name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func formatReading(r fleet.Reading) string {
	if !r.Known {
		return ""
	}
	return strconv.FormatFloat(r.Value, 'f', -1, 64)
}
