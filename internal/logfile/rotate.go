package logfile

import (
	"errors"
	"io"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxBoundaryProbes bounds the search for a block boundary that is also a line boundary.
const maxBoundaryProbes = 1024

// Rotate moves the head of the log at path to path.1 if the log holds more than maxSize bytes.
// path.1 followed by path is always a contiguous suffix of the output; path.1 has at most 2×maxSize
// bytes, or one block. Writers must use O_APPEND.
func Rotate(path string, maxSize int64) error {
	return rotate(path, maxSize, unix.Fallocate)
}

type fallocateFunc func(fd int, mode uint32, offset, length int64) error

func rotate(path string, maxSize int64, fallocate fallocateFunc) error {
	info, err := os.Stat(path)
	if err != nil || info.Size() <= maxSize {
		return nil
	}
	defer lockDirectory(path, unix.LOCK_EX)()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	e, err := readExtent(file)
	if err != nil || e.end-e.start <= maxSize {
		return err
	}
	blockSize := int64(info.Sys().(*syscall.Stat_t).Blksize) //nolint:unconvert // int32 on arm64
	cut := findCut(file, max(e.start, e.end-maxSize/2), e.end, blockSize)
	if cut <= e.start {
		return nil
	}
	// The head is removed even if the copy fails: that is when the disk most needs the space.
	copyErr := writeBackup(file, max(e.start, cut-max(2*maxSize, blockSize)), cut)
	fd := int(file.Fd())
	if writeBase(file, e.base) == nil && fallocate(fd, unix.FALLOC_FL_COLLAPSE_RANGE, 0, cut) == nil { // ext4, XFS
		return errors.Join(copyErr, writeBase(file, e.base+cut))
	}
	if fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, cut) == nil { // Btrfs, ZFS, tmpfs
		return copyErr
	}
	return errors.Join(copyErr, appendRestAndTruncate(file, e.base, cut))
}

// findCut returns the last block boundary after lowest and before end at which a line starts, or
// else the last block boundary before end.
func findCut(file *os.File, lowest, end, blockSize int64) int64 {
	last := (end - 1) / blockSize * blockSize
	var previous [1]byte
	for cut := last; cut > max(lowest, last-maxBoundaryProbes*blockSize); cut -= blockSize {
		if _, err := file.ReadAt(previous[:], cut-1); err == nil && previous[0] == '\n' {
			return cut
		}
	}
	return last
}

// writeBackup replaces the backup with file's bytes from start to end. It leaves none on an error.
func writeBackup(file *os.File, start, end int64) error {
	path := file.Name() + backupSuffix
	backup, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(backup, io.NewSectionReader(file, start, end-start))
	if err = errors.Join(err, backup.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// appendRestAndTruncate is for file systems without fallocate. It loses what is written between
// its last read and the truncation.
func appendRestAndTruncate(file *os.File, base, cut int64) error {
	var copied int64
	backup, err := os.OpenFile(file.Name()+backupSuffix, os.O_WRONLY|os.O_APPEND, 0)
	if err == nil {
		defer backup.Close()
		copied, err = io.Copy(backup, io.NewSectionReader(file, cut, math.MaxInt64-cut))
	}
	err = errors.Join(err, file.Truncate(0))
	_ = writeBase(file, base+cut+copied) // without it, a Reader restarts at the head of the log
	return err
}
