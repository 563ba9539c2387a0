package probe

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"panacea/agent/proc"
)

// noLimit is below what cgroup v1 writes for "none", and above any real limit.
const noLimit = 1 << 60

// A cgroup is one directory of one controller.
type cgroup struct {
	dir string
	v2  bool
}

func (c cgroup) source() string { return c.selectByVersion("cgroup v1", "cgroup v2") }

// readInode is 0 for a cgroup that is gone.
func (c cgroup) readInode() uint64 {
	var stat unix.Stat_t
	_ = unix.Stat(c.dir, &stat)
	return stat.Ino
}

func (c cgroup) selectByVersion(v1, v2 string) string {
	if c.v2 {
		return v2
	}
	return v1
}

var cgroupMounts = sync.OnceValue(func() []*procfs.MountInfo {
	mounts, _ := procfs.GetMounts() // without them, the other limits still apply
	return slices.DeleteFunc(mounts, func(m *procfs.MountInfo) bool { return !strings.HasPrefix(m.FSType, "cgroup") })
})

// listCgroupAncestry returns a process's cgroup for a controller, then each ancestor that is mounted here.
// membership is the text of /proc/PID/cgroup.
func listCgroupAncestry(mounts []*procfs.MountInfo, membership, controller string) []cgroup {
	path, v2 := "", false
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 {
			continue
		}
		if slices.Contains(strings.Split(fields[1], ","), controller) {
			path, v2 = fields[2], false
			break
		}
		if fields[0] == "0" {
			path, v2 = fields[2], true
		}
	}
	for _, mount := range mounts {
		_, hasController := mount.SuperOptions[controller]
		inside, err := filepath.Rel(mount.Root, path)
		if v2 != (mount.FSType == "cgroup2") || !v2 && !hasController || err != nil || !filepath.IsLocal(inside) || strings.HasPrefix(path, "/..") {
			continue
		}
		cgroups := []cgroup{{filepath.Join(mount.MountPoint, inside), v2}}
		for inside != "." {
			inside = filepath.Dir(inside)
			cgroups = append(cgroups, cgroup{filepath.Join(mount.MountPoint, inside), v2})
		}
		return cgroups
	}
	return nil
}

// memoryCap is a cgroup's limits, infinite where there is none. Version 1 limits memory and swap
// together, and version 2 swap alone.
type memoryCap struct {
	cgroup
	resident, withSwap, swap float64
}

func (c cgroup) readMemoryCap(r *proc.Reader) memoryCap {
	read := func(file string) float64 {
		if limit, ok := r.ReadNumber(c.dir + "/" + file); ok && limit < noLimit {
			return limit
		}
		return math.Inf(1)
	}
	if !c.v2 {
		return memoryCap{c, read("memory.limit_in_bytes"), read("memory.memsw.limit_in_bytes"), math.Inf(1)}
	}
	// Past memory.high a service is not killed, but heavily throttled.
	return memoryCap{c, min(read("memory.max"), read("memory.high")), math.Inf(1), read("memory.swap.max")}
}

// isSwapDisabled means a swappiness of 0, with which the kernel kills at a cgroup's limit though swap is free.
func (c cgroup) isSwapDisabled(r *proc.Reader) bool {
	swappiness, ok := r.ReadNumber(c.selectByVersion(c.dir+"/memory.swappiness", "/proc/sys/vm/swappiness"))
	return ok && swappiness == 0
}

// memoryUse is the part of a cgroup's memory that the kernel cannot reclaim, in bytes.
type memoryUse struct{ resident, swapped float64 }

// readMemoryUse sums the kernel's reclaim lists, on which shared memory counts as anonymous and
// lazily freed pages count as cache.
func (c cgroup) readMemoryUse(r *proc.Reader) (memoryUse, bool) {
	stat, err := r.Read(c.dir + "/memory.stat")
	if err != nil {
		return memoryUse{}, false
	}
	if !c.v2 {
		return memoryUse{stat.Sum("total_active_anon ", "total_inactive_anon ", "total_unevictable "), stat.Sum("total_swap ")}, true
	}
	kernel := stat.Sum("kernel ") - stat.Sum("slab_reclaimable ")
	if stat.After("kernel ") == nil { // before Linux 5.18
		kernel = stat.Sum("kernel_stack ", "pagetables ", "percpu ", "slab_unreclaimable ")
	}
	// A page in the swap cache is charged to swap as well.
	use := memoryUse{resident: stat.Sum("active_anon ", "inactive_anon ", "unevictable ", "sock ") + kernel - stat.Sum("swapcached ")}
	use.swapped, _ = r.ReadNumber(c.dir + "/memory.swap.current")
	return use, true
}

// computeRoom returns the bytes that the cgroup can grow by before an OOM kill.
func (m memoryCap) computeRoom(use memoryUse, swapRoom float64) float64 {
	return min(m.resident-use.resident+swapRoom, m.withSwap-use.resident-use.swapped)
}

func (c cgroup) readOOMKillCount(r *proc.Reader) (kills float64, exists bool) {
	events, err := r.Read(c.dir + c.selectByVersion("/memory.oom_control", "/memory.events"))
	return events.Sum("oom_kill "), err == nil
}
