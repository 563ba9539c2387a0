package chart

import (
	"bytes"
	"encoding/xml"
	"math"
	"testing"

	"panacea/internal/testutil"
)

func TestSVG_ValidForEdgeCaseDataAndText(t *testing.T) {
	svg, err := SVG(400, 400,
		Chart{Title: "<script>", Series: []Series{{Name: "a&b", X: []float64{1, 2, 3}, Y: []float64{5, math.NaN(), 5}}}},
		Chart{Series: []Series{{Style: Dots}}},
		Chart{X: Axis{Log: true}, Series: []Series{{X: []float64{0.5, 0.5}, Y: []float64{0, 0}}}},
		Chart{X: Axis{Log: true}, Series: []Series{{X: []float64{0.001, 1}, Y: []float64{0, 2e9}, Style: Steps}}},
	)
	testutil.Must(t, err)
	if err := xml.Unmarshal(svg, new(struct{})); err != nil {
		t.Error(err)
	}
	for text, expected := range map[string]bool{"<script>": false, "NaN": false, "&lt;script&gt;": true, ">0.01<": true,
		">1.5G<": true} {
		if bytes.Contains(svg, []byte(text)) != expected {
			t.Errorf("has %q: expected %v", text, expected)
		}
	}
}
