package backup

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"panacea/controller/store"
	"panacea/internal/pki/pkitest"
	"panacea/internal/testutil"
)

func TestRestore_ChecksContentsFirst(t *testing.T) {
	for _, test := range []struct{ name, file, content, expectedError string }{
		{name: "valid"},
		{"no CA", "pki/authority.json", "", "open the site's CA"},
		{"no state", "state.db", "", "has no state.db"},
		{"damaged state", "state.db", "garbage", "state.db is damaged"},
		{"newer CA format", "pki/authority.json", `{"version": 99}`, "format 99"},
	} {
		t.Run(test.name, func(t *testing.T) {
			source, destination := t.TempDir(), t.TempDir()
			pkitest.Open(t, filepath.Join(source, "pki"), "paris")
			databases, err := store.Open(source)
			testutil.Must(t, err)
			err = databases.Close()
			if test.content != "" {
				err = errors.Join(err, os.WriteFile(filepath.Join(source, test.file), []byte(test.content), 0o600))
			}
			isOmitted := func(name string) bool { return name == store.MirrorFile || name == test.file && test.content == "" }
			var archive bytes.Buffer
			if err = errors.Join(err, Write(&archive, source, nil, isOmitted)); err != nil {
				t.Fatal(err)
			}
			err = Restore(&archive, destination, PrepareDataDir)
			if test.expectedError == "" {
				if err != nil || pkitest.Open(t, filepath.Join(destination, "pki"), "paris").RestoredAt().IsZero() {
					t.Errorf("the authority is not marked as restored: %v", err)
				}
			} else if files, _ := os.ReadDir(destination); err == nil ||
				!strings.Contains(err.Error(), test.expectedError) || len(files) > 0 {
				t.Errorf("error %v, expected %q; files %v", err, test.expectedError, files)
			}
		})
	}
}
