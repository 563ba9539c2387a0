// Package logfile rotates and follows a log that services append to directly, so that they never
// depend on a reader.
//
// Rotation removes the head of the file in place, which the kernel serializes with appends. A
// logical offset counts the bytes ever written, and so stays valid across rotations.
package logfile

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// baseAttribute is the extended attribute with the logical offset of the file's first byte.
	baseAttribute = "user.panacea.base"
	// backupSuffix names the file with the bytes that directly precede the log's first.
	backupSuffix = ".1"
	lockTimeout  = time.Second
)

// An extent locates a log's data.
type extent struct {
	// base is the logical offset of file offset 0.
	base int64
	// start and end are file offsets. start is above 0 if the head is a hole.
	start, end int64
}

func readExtent(file *os.File) (extent, error) {
	info, err := file.Stat()
	if err != nil {
		return extent{}, err
	}
	e := extent{end: info.Size()}
	if start, err := file.Seek(0, unix.SEEK_DATA); err == nil { // ENXIO for an empty file
		e.start = min(start, e.end)
	}
	var value [20]byte
	if length, err := unix.Fgetxattr(int(file.Fd()), baseAttribute, value[:]); err == nil {
		e.base, _ = strconv.ParseInt(string(value[:length]), 10, 64)
	}
	return e, nil
}

func writeBase(file *os.File, base int64) error {
	return unix.Fsetxattr(int(file.Fd()), baseAttribute, strconv.AppendInt(nil, base, 10), 0)
}

// lockDirectory keeps readers from seeing half a rotation. It does not lock the log, which the
// service may lock. After lockTimeout it proceeds unlocked, since the holder may be suspended.
func lockDirectory(path string, mode int) (unlock func()) {
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return func() {}
	}
	fd := int(directory.Fd())
	deadline := time.Now().Add(lockTimeout)
	for {
		err := unix.Flock(fd, mode|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) || !time.Now().Before(deadline) {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return func() {
		_ = unix.Flock(fd, unix.LOCK_UN) // a child between fork and exec would keep the lock past Close
		directory.Close()
	}
}
