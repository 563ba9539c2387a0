// Package chart draws line and dot charts in a uniform style, as SVG, on gonum/plot.
package chart

import (
	"bytes"
	"fmt"
	"image/color"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// Palette holds colors that are distinguishable for color-blind readers.
var Palette = []color.NRGBA{
	{0x1f, 0x6f, 0xc4, 0xff}, {0xe0, 0x7b, 0x00, 0xff}, {0x00, 0x96, 0x6e, 0xff}, {0xc2, 0x4f, 0x93, 0xff},
	{0x56, 0xb4, 0xe9, 0xff}, {0x7a, 0x5c, 0xc7, 0xff}, {0xb5, 0x9b, 0x00, 0xff}, {0x8c, 0x56, 0x3b, 0xff},
}

// Gray is for reference lines.
var Gray = color.NRGBA{0x6b, 0x74, 0x80, 0xff}

// Faint returns c with an opacity from 0 to 1.
func Faint(c color.NRGBA, opacity float64) color.NRGBA {
	c.A = uint8(255 * opacity)
	return c
}

// Style is how a series is drawn.
type Style uint8

// The styles.
const (
	Line Style = iota
	Dashed
	Steps // each value holds until the next
	Dots
)

// Series is one line or scatter plot. Non-finite points are omitted.
type Series struct {
	// Name appears in the legend, unless it is empty.
	Name  string
	X, Y  []float64
	Style Style
	// Color defaults to the palette's color for the series' position.
	Color color.NRGBA
}

// Axis describes one axis.
type Axis struct {
	Label string
	// Log needs positive values.
	Log bool
	// FromZero makes the axis include zero.
	FromZero bool
	// Whole puts ticks at whole numbers only.
	Whole bool
}

// Chart is one panel.
type Chart struct {
	Title  string
	X, Y   Axis
	Series []Series
}

// SVG draws charts one above another, aligned, in an image of the given size in points. The
// result is valid as a file or inline in HTML; all text in it is escaped.
func SVG(width, height float64, charts ...Chart) ([]byte, error) {
	plots := make([][]*plot.Plot, len(charts))
	for i, c := range charts {
		p, err := c.buildPlot()
		if err != nil {
			return nil, fmt.Errorf("draw %q: %w", c.Title, err)
		}
		plots[i] = []*plot.Plot{p}
	}
	canvas := vgsvg.New(vg.Length(width), vg.Length(height))
	whole := draw.New(canvas)
	whole.SetColor(color.White)
	whole.Fill(whole.Path())
	tiles := draw.Tiles{Rows: len(plots), Cols: 1, PadY: 10, PadTop: 4, PadBottom: 4, PadLeft: 4, PadRight: 10}
	for i, row := range plot.Align(plots, tiles, whole) {
		plots[i][0].Draw(row[0])
		charts[i].drawLegend(plots[i][0], row[0])
	}
	var out bytes.Buffer
	if _, err := canvas.WriteTo(&out); err != nil {
		return nil, err
	}
	svg := out.Bytes()[bytes.Index(out.Bytes(), []byte("<svg")):]
	return bytes.ReplaceAll(svg, []byte("font-family:Liberation Sans"), []byte("font-family:Liberation Sans,Arial,sans-serif")), nil
}

func newSansFont(size font.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

func (c Chart) buildPlot() (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.Title.TextStyle.Font, p.Title.Padding = c.Title, newSansFont(11), 6
	if slices.ContainsFunc(c.Series, func(s Series) bool { return s.Name != "" }) {
		// The legend is one row under the title, where it hides no data.
		p.Title.Text, p.Title.Padding = c.Title+" ", 20
	}
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = Faint(Gray, 0.15), Faint(Gray, 0.15)
	p.Add(grid)
	for i, s := range c.Series {
		drawn, err := s.buildPlotter(c.selectColor(i))
		if err != nil {
			return nil, err
		}
		p.Add(drawn)
	}
	c.X.apply(&p.X)
	c.Y.apply(&p.Y)
	return p, nil
}

func (c Chart) selectColor(series int) color.NRGBA {
	if chosen := c.Series[series].Color; chosen.A > 0 {
		return chosen
	}
	return Palette[series%len(Palette)]
}

func (c Chart) drawLegend(p *plot.Plot, area draw.Canvas) {
	text, data := p.X.Label.TextStyle, p.DataCanvas(area)
	text.XAlign, text.YAlign = draw.XLeft, draw.YCenter
	at := vg.Point{X: data.Min.X, Y: data.Max.Y + 12}
	for i, s := range c.Series {
		if s.Name != "" {
			area.StrokeLine2(draw.LineStyle{Color: Faint(c.selectColor(i), 1), Width: 3}, at.X, at.Y, at.X+10, at.Y)
			area.FillText(text, vg.Point{X: at.X + 14, Y: at.Y + 1}, s.Name)
			at.X += text.Width(s.Name) + 26
		}
	}
}

func (s Series) buildPlotter(c color.NRGBA) (plot.Plotter, error) {
	var points plotter.XYs
	for i, x := range s.X {
		if plotter.CheckFloats(x, s.Y[i]) == nil {
			points = append(points, plotter.XY{X: x, Y: s.Y[i]})
		}
	}
	if s.Style == Dots || len(points) < 2 {
		return &plotter.Scatter{XYs: points, Color: c, Radius: 1.4, Shape: draw.CircleGlyph{}}, nil
	}
	line, err := plotter.NewLine(points)
	if err != nil {
		return nil, err
	}
	line.Color, line.Width = c, 1.2
	switch s.Style {
	case Dashed:
		line.Dashes = []vg.Length{4, 3}
	case Steps:
		line.StepStyle = plotter.PostStep
	}
	return line, nil
}

func (a Axis) apply(axis *plot.Axis) {
	axis.Label.Text, axis.Label.TextStyle.Font, axis.Tick.Label.Font = a.Label, newSansFont(9), newSansFont(8)
	axis.Label.TextStyle.Color, axis.Tick.Label.Color = color.Gray{Y: 0x40}, Gray
	axis.Color, axis.Tick.Color = Faint(Gray, 0.6), Faint(Gray, 0.6)
	axis.Padding, axis.Label.Padding, axis.Tick.Length = 0, 4, 3
	if a.FromZero {
		axis.Min, axis.Max = min(axis.Min, 0), max(axis.Max, 0)
	}
	axis.Tick.Marker = plot.TickerFunc(a.computeTicks)
	if a.Log {
		axis.Scale = plot.LogScale{}
		// The library widens a single value by 1 each way, and then panics below zero.
		if axis.Min == axis.Max {
			axis.Min, axis.Max = axis.Min/10, axis.Max*10
		}
	}
}

// computeTicks returns round numbers: powers of ten, or about five multiples of 1, 2 or 5.
func (a Axis) computeTicks(from, to float64) []plot.Tick {
	var ticks []plot.Tick
	if a.Log {
		for power := math.Ceil(math.Log10(from) - 1e-9); power <= math.Log10(to)+1e-9; power++ {
			value := min(max(math.Pow(10, power), from), to)
			ticks = append(ticks, plot.Tick{Value: value, Label: formatTickLabel(value)})
		}
		return ticks
	}
	step := math.Pow(10, math.Floor(math.Log10((to-from)/7)))
	for _, factor := range []float64{2, 2.5, 2} {
		if (to-from)/step > 7 {
			step *= factor
		}
	}
	if a.Whole {
		step = max(step, 1)
	}
	for i := range 8 {
		if value := (math.Ceil(from/step) + float64(i)) * step; value <= to {
			ticks = append(ticks, plot.Tick{Value: value, Label: formatTickLabel(value)})
		}
	}
	return ticks
}

func formatTickLabel(value float64) string {
	if math.Abs(value) < 1e4 {
		return humanize.Ftoa(value)
	}
	return strings.ReplaceAll(humanize.SIWithDigits(value, 3, ""), " ", "")
}
