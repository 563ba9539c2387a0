package backup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"panacea/controller/api"
	"panacea/controller/store"
	"panacea/internal/pki"
)

// PrepareDataDir checks that a controller of this release can start from the unpacked backup in
// dir without repairing or creating anything, and marks its authority as restored.
func PrepareDataDir(dir string) error {
	for _, name := range []string{store.StateFile, store.HistoryFile} {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("the backup has no %s", name)
		}
	}
	authority, err := pki.Open(pki.Dir(dir))
	if err != nil {
		return err
	}
	if _, err := api.OpenKeyring(dir); err != nil {
		return err
	}
	databases, err := store.Open(dir)
	if err != nil {
		return err
	}
	if len(databases.Repairs) > 0 {
		cause, _, _ := strings.Cut(databases.Repairs[0], ";") // the rest describes the repair
		err = errors.New(cause)
	}
	if err = errors.Join(err, databases.Close()); err != nil {
		return err
	}
	return authority.MarkRestored()
}
