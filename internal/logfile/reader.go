package logfile

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// A Reader follows a log across rotations. It holds no descriptor between calls, and a copy
// continues independently.
type Reader struct {
	path string
	// offset is the logical offset of the next byte.
	offset int64
	// SkippedBytes counts the bytes that rotation discarded before they were read.
	SkippedBytes int64
}

// NewReader returns a Reader of what is appended to path from now on. path need not exist yet.
func NewReader(path string) Reader {
	r := Reader{path: path}
	r.SeekToTail(0)
	return r
}

// SeekToTail skips all but the last length unread bytes.
func (r *Reader) SeekToTail(length int64) {
	defer lockDirectory(r.path, unix.LOCK_SH)()
	if file, e, err := r.open(); err == nil {
		file.Close()
		r.offset = max(r.offset, e.base+e.end-length)
	}
}

// open opens the log, and rewinds r if something else has truncated or replaced it.
func (r *Reader) open() (*os.File, extent, error) {
	file, err := os.Open(r.path)
	if err != nil {
		return nil, extent{}, err
	}
	e, err := readExtent(file)
	if err != nil {
		return nil, extent{}, errors.Join(err, file.Close())
	}
	if r.offset > e.base+e.end {
		r.offset = e.base + e.start
	}
	return file, e, nil
}

// Read returns io.EOF at the current end of the log. A later call returns what was appended since.
func (r *Reader) Read(buffer []byte) (int, error) {
	defer lockDirectory(r.path, unix.LOCK_SH)()
	source, e, err := r.open()
	if errors.Is(err, fs.ErrNotExist) {
		return 0, io.EOF
	} else if err != nil {
		return 0, err
	}
	defer source.Close()
	sourceBase, oldest := e.base, e.base+e.start
	if r.offset < oldest {
		if backup, err := os.Open(r.path + backupSuffix); err == nil {
			defer backup.Close()
			if size, err := backup.Seek(0, io.SeekEnd); err == nil && size > 0 {
				source, sourceBase, oldest = backup, oldest-size, oldest-size
			}
		}
	}
	if r.offset < oldest {
		r.SkippedBytes, r.offset = r.SkippedBytes+oldest-r.offset, oldest
	}
	count, err := source.ReadAt(buffer, r.offset-sourceBase)
	r.offset += int64(count)
	if count > 0 {
		return count, nil
	}
	return 0, err
}
