package logfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const testMaxSize = 256 << 10

func createLog(t *testing.T) *os.File {
	t.Helper()
	file, err := os.OpenFile(filepath.Join(t.TempDir(), "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestRotate_LosesNoConcurrentWrite(t *testing.T) {
	for name, disabledModes := range map[string]uint32{"collapse": 0, "punch hole": unix.FALLOC_FL_COLLAPSE_RANGE,
		"truncate": ^uint32(0)} {
		t.Run(name, func(t *testing.T) {
			log := createLog(t)
			reader := NewReader(log.Name())
			var expected, actual bytes.Buffer
			appendLines := func(count int) {
				for range count {
					line := fmt.Appendf(nil, "%099d\n", expected.Len())
					expected.Write(line)
					if _, err := log.Write(line); err != nil {
						t.Fatal(err)
					}
				}
			}
			rotationCount := 0
			for range 40 {
				appendLines(1000)
				err := rotate(log.Name(), testMaxSize, func(fd int, mode uint32, offset, length int64) error {
					rotationCount++
					appendLines(3) // between the copy and the removal
					if mode&disabledModes != 0 {
						return unix.EOPNOTSUPP
					}
					return unix.Fallocate(fd, mode, offset, length)
				})
				if _, copyErr := io.Copy(&actual, &reader); err != nil || copyErr != nil {
					t.Fatal(err, copyErr)
				}
			}
			if !bytes.Equal(actual.Bytes(), expected.Bytes()) || rotationCount < 10 {
				t.Errorf("read %d of %d bytes across %d rotations", actual.Len(), expected.Len(), rotationCount)
			}
			assertStoredSuffix(t, log, expected.Bytes())
		})
	}
}

// assertStoredSuffix checks that log and its backup are bounded, and hold the last 100-byte lines of written.
func assertStoredSuffix(t *testing.T, log *os.File, written []byte) {
	t.Helper()
	backup, _ := os.ReadFile(log.Name() + backupSuffix)
	current, _ := os.ReadFile(log.Name())
	if stored := append(backup, bytes.TrimLeft(current, "\x00")...); !bytes.HasSuffix(written, stored) || len(stored)%100 != 0 {
		t.Errorf("the %d stored bytes are not a suffix of whole lines", len(stored))
	}
	if info, _ := log.Stat(); info.Sys().(*syscall.Stat_t).Blocks*512 > 2*testMaxSize {
		t.Errorf("the log occupies %d blocks", info.Sys().(*syscall.Stat_t).Blocks)
	}
}

func TestReader_CountsDiscardedBytes(t *testing.T) {
	log := createLog(t)
	reader := NewReader(log.Name())
	if _, err := log.Write(bytes.Repeat([]byte("x"), 10*testMaxSize)); err != nil {
		t.Fatal(err)
	}
	if err := Rotate(log.Name(), testMaxSize); err != nil {
		t.Fatal(err)
	}
	readCount, err := io.Copy(io.Discard, &reader)
	if err != nil || readCount < 2*testMaxSize || readCount > 3*testMaxSize || readCount+reader.SkippedBytes != 10*testMaxSize {
		t.Errorf("read %d bytes and skipped %d: %v", readCount, reader.SkippedBytes, err)
	}
}
