//go:build bench

package training

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"panacea/predictor/training"
	"panacea/predictor/training/regress"
)

const wekaJar = "/usr/share/java/weka.jar"

var peers = []struct {
	class string
	fit   func(regress.Data) regress.Model
}{
	{"functions.LinearRegression", func(d regress.Data) regress.Model { return regress.FitLinear(d) }},
	{"trees.M5P", func(d regress.Data) regress.Model { return regress.FitM5P(d) }},
	{"trees.REPTree", func(d regress.Data) regress.Model { return regress.FitREPTree(d) }},
}

var (
	buildTime = regexp.MustCompile(`Time taken to build model: ([\d.]+) seconds`)
	testError = regexp.MustCompile(`(?s)Error on test data.*?Mean absolute error\s+([\d.]+)`)
)

// runWeka returns the seconds by Weka's own build timer, and its mean absolute error on test.
func runWeka(t *testing.T, class string, train, test regress.Data) (seconds, wekaError float64) {
	t.Helper()
	if _, err := os.Stat(wekaJar); err != nil {
		t.Skip("install the weka package")
	}
	out, err := exec.CommandContext(t.Context(), "java", "-Duser.language=en", "-cp", wekaJar, "weka.classifiers."+class,
		"-t", writeARFF(t, train), "-T", writeARFF(t, test)).CombinedOutput()
	number := func(pattern *regexp.Regexp) float64 {
		match := pattern.FindSubmatch(out)
		if err != nil || match == nil {
			t.Fatalf("weka: %v\n%s", err, out)
		}
		value, _ := strconv.ParseFloat(string(match[1]), 64)
		return value
	}
	return number(buildTime), number(testError)
}

func writeARFF(t *testing.T, d regress.Data) string {
	t.Helper()
	var text strings.Builder
	text.WriteString("@relation windows\n")
	for j := range len(d.X[0]) + 1 {
		fmt.Fprintf(&text, "@attribute c%d numeric\n", j)
	}
	text.WriteString("@data\n")
	for i, x := range d.X {
		for _, value := range x {
			fmt.Fprintf(&text, "%v,", value)
		}
		fmt.Fprintln(&text, d.Y[i])
	}
	path := filepath.Join(t.TempDir(), "windows.arff")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// splitByRun assigns whole runs alternately to two sets. A run begins where the remaining time increases.
func splitByRun(d regress.Data) (sets [2]regress.Data) {
	run := 0
	for i, y := range d.Y {
		if i > 0 && y > d.Y[i-1] {
			run++
		}
		sets[run%2].X, sets[run%2].Y = append(sets[run%2].X, d.X[i]), append(sets[run%2].Y, y)
	}
	return sets
}

func computeMeanError(model regress.Model, test regress.Data) float64 {
	sum := 0.0
	for i, x := range test.X {
		sum += math.Abs(model.Predict(x) - test.Y[i])
	}
	return sum / float64(len(test.Y))
}

func TestWeka_ErrorComparison(t *testing.T) {
	for _, peer := range peers {
		var ours, theirs, rows float64
		for _, s := range loadServices(t) {
			if !s.hasFailedRun() {
				continue
			}
			sets := splitByRun(trainModel(t, s.runs, training.Options{Learner: training.Untrained}).Windows)
			_, wekaError := runWeka(t, peer.class, sets[0], sets[1])
			own, n := computeMeanError(peer.fit(sets[0]), sets[1]), float64(len(sets[1].Y))
			t.Logf("  %-24s %.1f s, Weka %.1f s", s.name, own, wekaError)
			ours, theirs, rows = ours+own*n, theirs+wekaError*n, rows+n
		}
		t.Logf("%s: mean error %.1f s, Weka %.1f s", peer.class, ours/rows, theirs/rows)
		if ours > 1.1*theirs {
			t.Errorf("%s: expected within a tenth of Weka", peer.class)
		}
	}
}

func TestWeka_SpeedComparison(t *testing.T) {
	windows := trainModel(t, parseRecording(t, generateLargeRecording(t)).Runs,
		training.Options{Learner: training.Untrained}).Windows
	for _, peer := range peers {
		theirs, _ := runWeka(t, peer.class, windows, regress.Data{X: windows.X[:10], Y: windows.Y[:10]})
		start := time.Now()
		peer.fit(windows)
		ours := time.Since(start).Seconds()
		t.Logf("%s on %d windows: %.3f s, Weka %.2f s (%.0f times)", peer.class, len(windows.Y), ours, theirs, theirs/ours)
		if 2*ours > theirs {
			t.Errorf("%s: expected twice as fast as Weka", peer.class)
		}
	}
}
