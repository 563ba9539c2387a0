// Package crashlog reads the cause of a crash from the end of a service's log. A runtime that reaches
// its own heap limit logs that and exits, and the kernel records nothing.
package crashlog

import (
	"io"
	"os"
	"regexp"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/logfile"
)

const (
	// tailBytes leaves room for the stack traces that follow the message.
	tailBytes = 16 << 10
	// maxLogAge is the maximum time from the last write to the crash. It allows for writing a core dump.
	maxLogAge = time.Minute
)

var oomPattern = regexp.MustCompile(
	`(?i)out of memory|OutOfMemory|MemoryError|std::bad_alloc|memory allocation of \d+ bytes failed`)

// Log is the output appended to a file after OpenAtEnd. The runs of an instance share one file.
type Log struct {
	path   string
	reader logfile.Reader
}

// OpenAtEnd returns a Log that excludes the current content of path, which need not exist.
func OpenAtEnd(path string) Log { return Log{path, logfile.NewReader(path)} }

// ReadKillCause returns fleet.KilledByOOM if the log of a run that has just crashed ends with an
// out-of-memory message. Otherwise, or if there is no log, it returns "".
func (l Log) ReadKillCause() fleet.KillCause {
	if info, err := os.Stat(l.path); err != nil || time.Since(info.ModTime()) > maxLogAge {
		return ""
	}
	l.reader.SeekToTail(tailBytes)
	if tail, _ := io.ReadAll(io.LimitReader(&l.reader, tailBytes)); oomPattern.Match(tail) {
		return fleet.KilledByOOM
	}
	return ""
}
