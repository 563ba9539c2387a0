package nodejs

import (
	"testing"
	"time"
)

func TestOldSpace_GrowingMap(t *testing.T) {
	const limit = 128 * mebibyte
	var space oldSpace
	start := time.Unix(0, 0)
	record := func(second time.Duration, largeMiB ...float64) {
		pages := heapPages{committedBytes: 30 * mebibyte, youngBytes: 20 * mebibyte}
		for _, size := range largeMiB {
			pages.committedBytes, pages.largeObjects = pages.committedBytes+size*mebibyte, append(pages.largeObjects, size*mebibyte)
		}
		space.record(start.Add(second*time.Second), pages, limit)
	}
	record(8, 14)
	record(16, 28, 14)
	if seconds := space.predictFatalResize(start, limit); seconds.Known || space.bytes != 38*mebibyte {
		t.Errorf("old space is %.0f MiB and the prediction %+v, expected 38 MiB and none", space.bytes/mebibyte, seconds)
	}
	record(32, 56, 28, 14)
	// The table is full at 64 s, and its copy of 112 MiB does not fit.
	if seconds := space.predictFatalResize(start, limit); seconds.Value < 50 || seconds.Value > 64 || space.bytes != 66*mebibyte {
		t.Errorf("old space is %.0f MiB and the prediction %+v, expected 66 MiB and shortly before 64 s", space.bytes/mebibyte, seconds)
	}
}
