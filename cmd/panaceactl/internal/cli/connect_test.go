package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"panacea/controller/api"
	"panacea/internal/pki"
	"panacea/internal/testutil"
)

func writeFiles(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		testutil.Must(t, os.WriteFile(name, []byte(text), 0o600))
	}
}

func TestNewStateReader_StripsBOMAndCRLFFromToken(t *testing.T) {
	writeFiles(t, map[string]string{"token": "\ufeffsecret\r\n"})
	if _, err := pki.CreateOrOpen("pki", "main"); err != nil {
		t.Fatal(err)
	}
	reader, err := (&connection{tokenFile: "token", caFile: pki.BundleFile("pki")}).newStateReader()
	if err != nil || reader.Token != "secret" || reader.Roots == nil {
		t.Errorf("got %+v, %v", reader, err)
	}
}

func TestNewClient_RejectsEmptyTokenFile(t *testing.T) {
	writeFiles(t, map[string]string{"empty": "", api.URLFile: "http://127.0.0.1:1", api.OperatorTokenFile: "secret"})
	if _, err := (&connection{dataDir: ".", tokenFile: "empty"}).newClient(); !strings.Contains(fmt.Sprint(err),
		"empty is not a token") {
		t.Errorf("got %v", err)
	}
}

func TestResolveLocalDataDir_ToleratesInvalidConfig(t *testing.T) {
	writeFiles(t, map[string]string{"controller.yaml": "site: main\ndata_dir: data\npols: []"})
	if expected, _ := filepath.Abs("data"); resolveLocalDataDir("") != expected {
		t.Errorf("got %s, expected %s", resolveLocalDataDir(""), expected)
	}
}
