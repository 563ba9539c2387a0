package nodejs

import (
	"strconv"
	"strings"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

// heapFlags are V8's options that cap the heap. Each is zero if it is not set.
type heapFlags struct {
	oldSpaceMiB, oldSpacePercent, heapMiB float64
}

// apply reads the flags among words, of which the last wins. It accepts "_" for "-", as V8 does,
// and splits words further so that it also reads a shell's command string.
func (f *heapFlags) apply(words []string) {
	fields := strings.FieldsFunc(strings.Join(words, " "), func(r rune) bool { return strings.ContainsRune(" \t\n\"'=", r) })
	for i := 1; i < len(fields); i++ {
		value, err := strconv.ParseFloat(fields[i], 64)
		if err != nil || !(value > 0 && value < gibibyte) {
			continue
		}
		switch strings.ReplaceAll(fields[i-1], "_", "-") {
		case "--max-old-space-size":
			f.oldSpaceMiB = value
		case "--max-old-space-size-percentage":
			f.oldSpacePercent = value
		case "--max-heap-size":
			f.heapMiB = value
		}
	}
}

// computeOldSpaceCap returns the cap in bytes. memoryBytes is the lower of the host's memory and the
// cgroup's limit, from which Node.js derives the default.
func (f heapFlags) computeOldSpaceCap(memoryBytes float64) (limit float64, source string) {
	switch {
	case f.oldSpacePercent > 0:
		return memoryBytes * f.oldSpacePercent / 100, "--max-old-space-size-percentage"
	case f.oldSpaceMiB > 0:
		return f.oldSpaceMiB * mebibyte, "--max-old-space-size"
	case f.heapMiB > 0:
		return 0.97 * f.heapMiB * mebibyte, "--max-heap-size" // the rest is the young generation
	case memoryBytes >= 15*gibibyte:
		return 4 * gibibyte, "V8's default"
	}
	return min(max(memoryBytes/2, 256*mebibyte), 2*gibibyte), "V8's default"
}

// selectRuntimeArguments returns the arguments that are for Node.js, without those of its script.
// An option's value may be a separate word, so only a word that follows no bare option is the script.
func selectRuntimeArguments(arguments []string) []string {
	for i := 1; i < len(arguments); i++ {
		previous := arguments[i-1]
		mayBeValue := strings.HasPrefix(previous, "-") && !strings.Contains(previous, "=")
		if arguments[i] == "--" || !strings.HasPrefix(arguments[i], "-") && !mayBeValue {
			return arguments[:i]
		}
	}
	return arguments
}
