package standalone

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"panacea/internal/logfile"
	"panacea/internal/testutil"
)

func TestTail_PrintsEveryNewLineAcrossRotations(t *testing.T) {
	log, err := os.OpenFile(filepath.Join(t.TempDir(), "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testutil.Must(t, err)
	defer log.Close()
	fmt.Fprintln(log, "from an earlier run")
	follower, buffer := newTail("a | ", log.Name()), make([]byte, 1000)
	var expected, actual strings.Builder
	for index := range 5000 {
		fmt.Fprintf(log, "%063d\n", index)
		fmt.Fprintf(&expected, "a | %063d\n", index)
		if index%500 == 499 {
			testutil.Must(t, logfile.Rotate(log.Name(), 32<<10))
			for follower.copyChunk(&actual, buffer) {
			}
		}
	}
	fmt.Fprint(log, "unterminated")
	follower.copyChunk(&actual, buffer)
	follower.flushPartialLine(&actual)
	expected.WriteString("a | unterminated\n")
	if actual.String() != expected.String() {
		t.Errorf("printed %d bytes, expected %d", actual.Len(), expected.Len())
	}
}

func TestWaitWhileProgressing_AbandonsOnlyBlockedOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const readCount = 10
		reader, writer := io.Pipe()
		defer reader.Close()
		var progress atomic.Int64
		notices := newQueuedWriter()
		var copier sync.WaitGroup
		copier.Go(func() { notices.copyTo(console{writer, &progress}) })
		for range 2 * noticeQueueLength {
			fmt.Fprintln(notices, "event") // the bubble deadlocks if this blocks
		}
		notices.close()
		go func() {
			for range readCount {
				time.Sleep(stallTimeout / 3)
				_, _ = reader.Read(make([]byte, 100))
			}
		}()
		waitWhileProgressing(copier.Wait, &progress)
		if progress.Load() != readCount {
			t.Errorf("returned after %d writes, expected %d", progress.Load(), readCount)
		}
	})
}
