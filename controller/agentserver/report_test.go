package agentserver

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"

	"panacea/internal/fleet"
	"panacea/internal/testutil"
	"panacea/internal/wire"
)

func FuzzReport(f *testing.F) {
	sample := &fleet.Sample{Time: time.Unix(1e9, 0), Features: map[string]float64{"gc": 1e40}}
	sample.Use[fleet.Memory] = fleet.Use{Used: fleet.Known(-1), Limit: fleet.Known(2), Source: "\x1b[2J"}
	seed, err := json.Marshal(wire.Report{Session: "s", Instances: []wire.Instance{
		{
			Name: "a", Pool: "web", Phase: wire.Running, Address: "10.0.0.1:80", Problem: "a\nb",
			Sample: sample, LastEnd: &wire.End{Detail: "\r"},
		},
		{Name: "b", Pool: "web", Phase: wire.Stopped},
	}})
	testutil.Must(f, err)
	_, err = decodeReport(seed)
	testutil.Must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		report, err := decodeReport(data)
		if err != nil {
			return
		}
		_, err = json.Marshal(report)
		testutil.Must(t, err)
		for _, in := range report.Instances {
			text := report.Session + in.Name + in.Pool + in.Type + in.Address + in.Problem
			if in.LastEnd != nil {
				text += in.LastEnd.Detail + in.LastEnd.Evidence
			}
			for r := 0; in.Sample != nil && r < len(in.Sample.Use); r++ {
				use := in.Sample.Use[r]
				text += use.Source
				if min(use.Used.Value, use.Limit.Value) < 0 {
					t.Errorf("accepted %+v", use)
				}
			}
			if strings.ContainsFunc(text, unicode.IsControl) || strings.ContainsAny(in.Address, " ;") {
				t.Errorf("accepted %q", text)
			}
		}
	})
}
