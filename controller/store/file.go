package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Format is the version of the layout of the store's files. Format 2 adds resources to traces and to
// what pools have learned. Records of format 1 stay as they are, and are migrated when read.
const Format = 2

var (
	metaBucket = []byte("meta")
	formatKey  = []byte("format")
	errDamaged = errors.New("damaged")
)

// openFile opens or creates a database, and reads it through so that damage shows now.
func openFile(path string) (db *bolt.DB, err error) {
	info, err := os.Stat(path)
	existed := err == nil
	if existed && info.Size() == 0 {
		return nil, fmt.Errorf("%w: it is empty", errDamaged)
	}
	// bbolt maps the file and trusts it: a truncated one faults, and a scrambled one panics.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			db, err = nil, fmt.Errorf("%w: its pages cannot be read", errDamaged)
		}
	}()
	db, err = bolt.Open(path, 0o600, &bolt.Options{Timeout: 2 * time.Second, FreelistType: bolt.FreelistMapType})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%s is in use: is another controller running with this data_dir?", path)
	case errors.As(err, new(*fs.PathError)) || errors.As(err, new(syscall.Errno)):
		return nil, fmt.Errorf("open %s: %w", path, err)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	if existed {
		err = db.View(func(tx *bolt.Tx) error { return checkFile(tx, info.Size()) })
	}
	if err == nil {
		err = writeFormat(db)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// writeFormat marks db as being of this Format, so that an older release refuses it. It does not
// write to a file that has the mark, which must open on a full disk.
func writeFormat(db *bolt.DB) error {
	format, isCurrent := strconv.Itoa(Format), false
	err := db.View(func(tx *bolt.Tx) error {
		isCurrent = string(getRecord(tx, metaBucket, formatKey)) == format
		return nil
	})
	if err != nil || isCurrent {
		return err
	}
	return db.Update(func(tx *bolt.Tx) error { return putRecord(tx, metaBucket, formatKey, []byte(format)) })
}

func checkFile(tx *bolt.Tx, size int64) error {
	if tx.Size() > size {
		return fmt.Errorf("%w: it has %d of its %d bytes", errDamaged, size, tx.Size())
	}
	format, err := strconv.Atoi(string(getRecord(tx, metaBucket, formatKey)))
	if err != nil {
		return fmt.Errorf("%w: it has no format version", errDamaged)
	}
	if format > Format {
		return fmt.Errorf("%s has format %d, and this release reads up to %d: run a newer release", tx.DB().Path(), format, Format)
	}
	return tx.ForEach(func(_ []byte, bucket *bolt.Bucket) error {
		return bucket.ForEach(func(_, _ []byte) error { return nil })
	})
}

// openOrRepair renames a damaged file, and continues from its mirror or else from an empty file. It returns a
// description of the repair for the operator.
func openOrRepair(path, mirror string) (*bolt.DB, string, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && os.Rename(mirror, path) == nil {
		db, again, err := openOrRepair(path, mirror)
		return db, cmp.Or(again, path+" was missing, and its mirror took its place"), err
	}
	db, err := openFile(path)
	if !errors.Is(err, errDamaged) {
		return db, "", err
	}
	repair := fmt.Sprintf("%s is %v; it is kept as %[1]s.damaged", path, err)
	if err := os.Rename(path, path+".damaged"); err != nil {
		return nil, "", fmt.Errorf("set a damaged file aside: %w", err)
	}
	if os.Rename(mirror, path) != nil {
		db, err = openFile(path)
		return db, repair + ", and a new one was started", err
	}
	db, again, err := openOrRepair(path, mirror)
	if again != "" {
		return db, "its mirror too is unusable: " + again, err
	}
	return db, repair + ", and its mirror took its place", err
}

func getRecord(tx *bolt.Tx, bucket, key []byte) []byte {
	if b := tx.Bucket(bucket); b != nil {
		return b.Get(key)
	}
	return nil
}

func putRecord(tx *bolt.Tx, bucket, key, value []byte) error {
	b, err := tx.CreateBucketIfNotExists(bucket)
	if err != nil {
		return err
	}
	return b.Put(key, value)
}

func forEachRecord(tx *bolt.Tx, bucket []byte, visit func(key, value []byte) error) error {
	if b := tx.Bucket(bucket); b != nil {
		return b.ForEach(visit)
	}
	return nil
}

func deleteRecord(tx *bolt.Tx, bucket, key []byte) error {
	if b := tx.Bucket(bucket); b != nil {
		return b.Delete(key)
	}
	return nil
}
