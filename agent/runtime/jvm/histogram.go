package jvm

import (
	"bufio"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
)

// arrayRowCount is how many of a histogram's largest rows are searched for a growing array.
const arrayRowCount = 8

// histogram is the part of GC.class_histogram that the monitor uses.
type histogram struct {
	totalBytes, directBufferCount float64
	// arrays are keyed by class name.
	arrays map[string]classUsage
}

type classUsage struct{ count, bytes float64 }

// parseHistogram reads rows of the form "RANK: INSTANCES BYTES CLASS (MODULE)".
func parseHistogram(output io.Reader) (histogram, error) {
	h, rowCount := histogram{arrays: map[string]classUsage{}}, 0
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, 1<<17) // a class name has at most 65,535 bytes
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) < 4 || !strings.HasSuffix(fields[0], ":") {
			continue
		}
		count, countErr := strconv.ParseUint(fields[1], 10, 63)
		size, sizeErr := strconv.ParseUint(fields[2], 10, 63)
		if countErr != nil || sizeErr != nil {
			continue
		}
		h.totalBytes += float64(size)
		switch rowCount++; {
		case fields[3] == "java.nio.DirectByteBuffer":
			h.directBufferCount = float64(count)
		case rowCount <= arrayRowCount && strings.HasPrefix(fields[3], "["):
			h.arrays[fields[3]] = classUsage{float64(count), float64(size)}
		}
	}
	if lines.Err() == nil && rowCount == 0 {
		return histogram{}, errors.New("GC.class_histogram printed no rows")
	}
	return h, lines.Err()
}

// heapUsedPattern matches "used 4M" from ZGC and "2304K used" from Shenandoah.
var heapUsedPattern = regexp.MustCompile(`used (\d+[KMG])|(\d+[KMG]) used`)

// parseHeapUsed returns the bytes in use from the output of GC.heap_info under a concurrent collector.
func parseHeapUsed(output io.Reader) (float64, error) {
	text, err := io.ReadAll(io.LimitReader(output, 4096))
	match := heapUsedPattern.FindSubmatch(text)
	if match == nil {
		return 0, errors.Join(errors.New("GC.heap_info printed no heap use"), err)
	}
	return parseSize(string(match[1]) + string(match[2])), nil
}
