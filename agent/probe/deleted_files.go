package probe

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"panacea/agent/proc"
	"panacea/internal/fleet"
)

// The time between scans for each open descriptor, which costs about 3 µs to scan.
const (
	idleScanDelayPerFD   = 50 * time.Millisecond
	activeScanDelayPerFD = 3 * time.Millisecond
	minIdleScanDelay     = 5 * time.Second
)

// deletedFiles measures the disk space that a run holds in files that are deleted but still open.
type deletedFiles struct {
	nextScan time.Time
	// use is unknown until such a file has been seen.
	use fleet.Use
}

func (d *deletedFiles) measure(now time.Time, members []processSample, fdCount float64) fleet.Use {
	if now.Before(d.nextScan) {
		return d.use
	}
	previous := d.use.Used
	if use := scanDeletedFiles(members); use.Used.Known {
		d.use = use
	} else if previous.Known {
		d.use.Used.Value = 0
	}
	delay := max(time.Duration(fdCount)*idleScanDelayPerFD, minIdleScanDelay)
	if d.use.Used.Value > 0 {
		delay = time.Duration(fdCount) * activeScanDelayPerFD
	}
	d.nextScan = now.Add(delay)
	return d.use
}

// scanDeletedFiles returns the use on the file system where deleted files take most of the space that the run could have.
func scanDeletedFiles(members []processSample) (fullest fleet.Use) {
	type fileID struct{ device, inode uint64 }
	previous, uses := map[fileID]bool{}, map[uint64]fleet.Use{}
	for _, m := range members {
		descriptors, _ := os.ReadDir(proc.Path(m.PID, "fd"))
		for _, descriptor := range descriptors {
			path := proc.Path(m.PID, "fd/"+descriptor.Name())
			// The link is checked first, because stat would block on a network file system that is down.
			target, _ := os.Readlink(path)
			var stat unix.Stat_t
			if !strings.HasSuffix(target, " (deleted)") || strings.HasPrefix(target, "/memfd:") || unix.Stat(path, &stat) != nil ||
				stat.Nlink > 0 || stat.Blocks == 0 || previous[fileID{stat.Dev, stat.Ino}] {
				continue
			}
			previous[fileID{stat.Dev, stat.Ino}] = true
			use, isKnown := uses[stat.Dev]
			if !isKnown {
				var system unix.Statfs_t
				if unix.Statfs(path, &system) != nil || system.Blocks == 0 {
					continue
				}
				use = fleet.Use{Limit: fleet.Known(float64(system.Bavail) * float64(system.Frsize)), Source: "free disk space"}
			}
			size := float64(stat.Blocks) * 512
			use.Used, use.Limit = fleet.Known(use.Used.Value+size), fleet.Known(use.Limit.Value+size)
			uses[stat.Dev] = use
		}
	}
	for _, use := range uses {
		if use.Share() > fullest.Share() {
			fullest = use
		}
	}
	return fullest
}
