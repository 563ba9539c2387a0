package apiserver

import (
	"context"
	"io"
	"os"
	"path"
	"strings"

	bolt "go.etcd.io/bbolt"

	"panacea/controller/api"
	"panacea/controller/backup"
	"panacea/controller/store"
)

// newBackupHandler writes the backup to a temporary file first: a slow client holding a read transaction would
// keep bbolt from growing, and so block every write.
func (h *handlers) newBackupHandler(dir string) func(context.Context, api.None) (api.Download, error) {
	return func(ctx context.Context, _ api.None) (api.Download, error) {
		spool, err := os.CreateTemp("", "panacea-backup")
		if err != nil {
			return api.Download{}, err
		}
		context.AfterFunc(ctx, func() { _ = spool.Close() })
		if err := os.Remove(spool.Name()); err != nil {
			return api.Download{}, err
		}
		err = h.Store.Snapshot(func(state, history *bolt.Tx) error {
			return backup.Write(spool, dir, map[string]backup.Snapshot{store.StateFile: state, store.HistoryFile: history}, isExcludedFromBackup)
		})
		return api.Download{ContentType: "application/gzip", Write: func(w io.Writer) error {
			_, err := io.Copy(w, io.NewSectionReader(spool, 0, 1<<62))
			return err
		}}, err
	}
}

// isExcludedFromBackup matches files that a controller regenerates, partial files, and the agent of `panaceactl
// run`.
func isExcludedFromBackup(name string) bool {
	return name == api.URLFile || name == api.CAFile || name == "agent" || name == "lost+found" ||
		strings.HasPrefix(name, store.MirrorFile) || strings.HasSuffix(name, ".damaged") ||
		name != "." && strings.HasPrefix(path.Base(name), ".")
}
