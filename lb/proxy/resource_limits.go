package proxy

import (
	"math"
	"os"
	"path"
	"runtime/debug"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ResourceLimits are what the whole process may use.
type ResourceLimits struct {
	Descriptors int
	MemoryBytes int64
}

// readResourceLimits takes the lowest of the memory limits that apply to this process.
func readResourceLimits() ResourceLimits {
	limits := ResourceLimits{
		Descriptors: int(min(readRlimit(unix.RLIMIT_NOFILE), math.MaxInt32)),
		MemoryBytes: min(readRlimit(unix.RLIMIT_DATA), readRlimit(unix.RLIMIT_AS), debug.SetMemoryLimit(-1),
			readCgroupMemoryLimit(os.ReadFile)),
	}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		limits.MemoryBytes = min(limits.MemoryBytes, int64(info.Totalram)*int64(info.Unit))
	}
	return limits
}

func readRlimit(resource int) int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(resource, &limit) != nil {
		return math.MaxInt64
	}
	return int64(min(limit.Cur, math.MaxInt64))
}

// readCgroupMemoryLimit returns the lowest limit of this process's cgroup and its ancestors, in version 1 or 2.
func readCgroupMemoryLimit(readFile func(string) ([]byte, error)) int64 {
	lowest := int64(math.MaxInt64)
	memberships, _ := readFile("/proc/self/cgroup") // without it there is no cgroup
	for line := range strings.Lines(string(memberships)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(line, ":")
		root, name := "/sys/fs/cgroup", "memory.max"
		if controllers == "memory" {
			root, name = "/sys/fs/cgroup/memory", "memory.limit_in_bytes"
		} else if controllers != "" {
			continue
		}
		for group = path.Clean("/" + group); ; group = path.Dir(group) {
			text, _ := readFile(path.Join(root, group, name)) // absent, or "max", where there is no limit
			if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				lowest = min(lowest, limit)
			}
			if group == "/" {
				break
			}
		}
	}
	return lowest
}
