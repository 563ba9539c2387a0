// Package backup packs a running controller's data directory into one file, and unpacks it.
package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A backup is a gzipped tar file, whose first entry holds the version of its format.
const (
	formatEntry   = "panacea-backup"
	formatVersion = "1\n"
)

// A Snapshot is a file's content at one moment, for a file that is changed in place.
type Snapshot interface {
	io.WriterTo
	Size() int64
}

// Write packs the snapshots, and every other file under dir for which isExcluded is false.
func Write(w io.Writer, dir string, snapshots map[string]Snapshot, isExcluded func(name string) bool) error {
	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	add := func(name string, content Snapshot) error {
		header := &tar.Header{Name: name, Mode: 0o600, Size: content.Size(), ModTime: time.Now()}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err := content.WriteTo(archive)
		return err
	}
	if err := add(formatEntry, strings.NewReader(formatVersion)); err != nil {
		return err
	}
	files := os.DirFS(dir)
	var visit fs.WalkDirFunc
	visit = func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.Type() == fs.ModeSymlink && !isExcluded(name):
			// The CA may be on a separate volume. WalkDir follows a symlink only if it is the root.
			err = fs.WalkDir(files, name, visit)
		case entry.IsDir() && isExcluded(name):
			return fs.SkipDir
		case !entry.Type().IsRegular() || isExcluded(name):
		case snapshots[name] != nil:
			err = add(name, snapshots[name])
		default:
			var data []byte
			if data, err = readStable(files, name); err == nil {
				err = add(name, bytes.NewReader(data))
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // it was removed meanwhile
		}
		return err
	}
	if err := fs.WalkDir(files, ".", visit); err != nil {
		return err
	}
	return errors.Join(archive.Close(), zipped.Close())
}

// readStable reads name until two consecutive reads are equal. Raft's log is written in place, but rarely.
func readStable(files fs.FS, name string) ([]byte, error) {
	var last []byte
	for range 50 {
		data, err := fs.ReadFile(files, name)
		if err != nil || last != nil && bytes.Equal(data, last) {
			return data, err
		}
		last = data
	}
	return nil, fmt.Errorf("%s changed during every attempt to read it", name)
}

// stagingName is the subdirectory in which a backup is unpacked and checked.
const stagingName = ".restoring"

// Restore unpacks into dir, which must be empty or absent. The files are moved there only once
// the archive's checksum is verified and prepare has accepted the directory that holds them.
func Restore(r io.Reader, dir string, prepare func(dir string) error) (err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if entries, err := listEntries(dir); err != nil || len(entries) > 0 {
		return errors.Join(err, fmt.Errorf("%s is not empty: stop the controller, and move its files elsewhere first", dir))
	}
	staging := filepath.Join(dir, stagingName)
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o700)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staging)) }()
	root, err := os.OpenRoot(staging)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := unpackArchive(r, root); err != nil {
		return err
	}
	if err := prepare(staging); err != nil {
		return fmt.Errorf("the backup is unusable, and nothing was restored: %w", err)
	}
	entries, err := os.ReadDir(staging)
	for _, entry := range entries {
		err = errors.Join(err, os.Rename(filepath.Join(staging, entry.Name()), filepath.Join(dir, entry.Name())))
	}
	return err
}

// listEntries lists dir without lost+found, since dir may be a mount point, and without the staging
// directory of an interrupted restore.
func listEntries(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return e.Name() == "lost+found" || e.Name() == stagingName
	}), err
}

func unpackArchive(r io.Reader, root *os.Root) error {
	zipped, err := gzip.NewReader(r)
	if err != nil {
		return fmt.Errorf("it is not a backup: %w", err)
	}
	archive := tar.NewReader(zipped)
	if first, err := archive.Next(); err != nil || first.Name != formatEntry {
		return errors.New("it is not a backup made by `panaceactl backup`")
	}
	if version, _ := io.ReadAll(io.LimitReader(archive, 16)); string(version) != formatVersion {
		return fmt.Errorf("the backup has format %q, and this release reads %s: use a newer one",
			bytes.TrimSpace(version), strings.TrimSpace(formatVersion))
	}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The checksum follows the last entry.
			if _, err = io.CopyN(io.Discard, zipped, 1<<20); errors.Is(err, io.EOF) {
				return nil
			}
		} else if err == nil {
			if err = extractEntry(archive, root, header); err == nil {
				continue
			}
		}
		return fmt.Errorf("cannot unpack the backup: %w", err)
	}
}

func extractEntry(content io.Reader, root *os.Root, header *tar.Header) error {
	name := header.Name
	if header.Typeflag == tar.TypeDir {
		return root.MkdirAll(name, 0o700)
	}
	if header.Typeflag != tar.TypeReg {
		return fmt.Errorf("entry %.200q is not a regular file", name)
	}
	var disk syscall.Statfs_t
	if syscall.Statfs(root.Name(), &disk) == nil && disk.Blocks > 0 &&
		uint64(header.Size/max(disk.Bsize, 1)) > disk.Bfree {
		return fmt.Errorf("entry %.200q has %d bytes, more than the free disk space", name, header.Size)
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}
