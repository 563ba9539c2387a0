package proc

import (
	"bytes"
	"io/fs"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// A Reader reads the kernel's small text files into one buffer, in half the system calls of
// os.ReadFile. What it returns is valid until its next use.
type Reader struct{ buffer []byte }

// Read returns the whole file.
func (r *Reader) Read(path string) (Text, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	r.buffer = r.buffer[:0]
	for {
		r.buffer = slices.Grow(r.buffer, 4096)
		n, err := unix.Read(fd, r.buffer[len(r.buffer):cap(r.buffer)])
		if err != nil {
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		}
		if n == 0 {
			return r.buffer, nil
		}
		r.buffer = r.buffer[:len(r.buffer)+n]
	}
}

// ReadNumber returns the number that a file starts with. It fails for a word such as "max".
func (r *Reader) ReadNumber(path string) (float64, bool) {
	text, _ := r.Read(path)
	return text.Field(0)
}

// Text is the content of a file in /proc or /sys.
type Text []byte

// Field returns the number in the nth field, counted from 0.
func (t Text) Field(n int) (float64, bool) {
	for field := range bytes.FieldsSeq(t) {
		if n == 0 {
			value, err := strconv.ParseFloat(string(field), 64)
			return value, err == nil
		}
		n--
	}
	return 0, false
}

// After returns the rest of the line that starts with key, or nil.
func (t Text) After(key string) Text {
	for line := range bytes.Lines(t) {
		if rest, ok := bytes.CutPrefix(line, []byte(key)); ok {
			return rest
		}
	}
	return nil
}

// Sum adds up the numbers that follow the keys. A missing key counts as 0.
func (t Text) Sum(keys ...string) float64 {
	var sum float64
	for _, key := range keys {
		value, _ := t.After(key).Field(0)
		sum += value
	}
	return sum
}
