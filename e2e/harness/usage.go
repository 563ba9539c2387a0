package harness

import (
	"time"

	"github.com/prometheus/procfs"
)

// Usage is a process's cumulative CPU time, and its current memory and descriptor use.
type Usage struct {
	CPU           time.Duration
	ResidentBytes int
	Descriptors   int
}

// ReadUsage reads the Usage of pid from /proc.
func (h *Harness) ReadUsage(pid int) Usage {
	h.T.Helper()
	process, err := procfs.NewProc(pid)
	h.Must(err)
	stat, err := process.Stat()
	h.Must(err)
	descriptors, err := process.FileDescriptorsLen()
	h.Must(err)
	return Usage{time.Duration(stat.CPUTime() * float64(time.Second)), stat.ResidentMemory(), descriptors}
}
