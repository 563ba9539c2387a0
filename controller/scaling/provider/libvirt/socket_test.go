package libvirt

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSelectSocket(t *testing.T) {
	for _, test := range []struct{ uri, sockets, expected string }{
		{"qemu:///system", "virtqemud-sock", "virtqemud-sock"},
		{"qemu:///system", "virtqemud-sock libvirt-sock", "libvirt-sock"},
		{"qemu:///system?socket=/custom", "virtqemud-sock", "/custom"},
		{"qemu+ssh://host/system", "virtqemud-sock", ""},
	} {
		directory := t.TempDir()
		for name := range strings.FieldsSeq(test.sockets) {
			if err := os.WriteFile(filepath.Join(directory, name), nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		uri, _ := url.Parse(test.uri)
		selectSocket(uri, directory)
		if actual := strings.TrimPrefix(uri.Query().Get("socket"), directory+"/"); actual != test.expected {
			t.Errorf("%s with %s: socket %q, expected %q", test.uri, test.sockets, actual, test.expected)
		}
	}
}
