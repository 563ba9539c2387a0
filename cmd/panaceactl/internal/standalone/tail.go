package standalone

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"panacea/internal/logfile"
	"panacea/internal/sleep"
)

const (
	tailInterval = 100 * time.Millisecond
	// tailChunkSize is the size of a read, and the length from which an unterminated line is printed.
	tailChunkSize = 256 << 10
)

// A tail copies what an instance adds to its log. Services write to files, not pipes, so
// that they outlive this process and never wait for the terminal.
type tail struct {
	prefix      string
	reader      logfile.Reader
	partialLine []byte
}

func newTail(prefix, path string) *tail {
	return &tail{prefix: prefix, reader: logfile.NewReader(path)}
}

// followLogs copies tails to w until ctx ends, and then what remains of them.
func followLogs(ctx context.Context, tails []*tail, w io.Writer) {
	buffer := make([]byte, tailChunkSize)
	for last := false; !last; {
		last = !sleep.For(ctx, tailInterval)
		for pending := true; pending; {
			pending = false
			for _, t := range tails { // round-robin, so that one busy log does not starve the others
				pending = t.copyChunk(w, buffer) || pending
			}
		}
	}
	for _, t := range tails {
		t.flushPartialLine(w)
	}
}

// copyChunk prints the whole lines of one read into buffer. It returns false at the end of the log.
func (t *tail) copyChunk(w io.Writer, buffer []byte) bool {
	count, _ := t.reader.Read(buffer) // an error is retried at the next interval
	if t.reader.SkippedBytes > 0 {
		t.flushPartialLine(w)
		fmt.Fprintf(w, "%spanaceactl: skipped %d bytes that were rotated out before they could be printed\n", t.prefix,
			t.reader.SkippedBytes)
		t.reader.SkippedBytes = 0
	}
	var output []byte
	for line := range bytes.Lines(buffer[:count]) {
		t.partialLine = append(t.partialLine, line...)
		if line[len(line)-1] == '\n' {
			output, t.partialLine = append(append(output, t.prefix...), t.partialLine...), t.partialLine[:0]
		}
	}
	if len(output) > 0 {
		_, _ = w.Write(output) // a closed pipe must not stop the service
	}
	if len(t.partialLine) >= tailChunkSize {
		t.flushPartialLine(w)
	}
	return count > 0
}

func (t *tail) flushPartialLine(w io.Writer) {
	if len(t.partialLine) > 0 {
		fmt.Fprintf(w, "%s%s\n", t.prefix, t.partialLine)
		t.partialLine = nil
	}
}
