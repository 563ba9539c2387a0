package site

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
)

const (
	contactsFile    = "overlay.json"
	contactsVersion = 1
	maxContacts     = 8
)

// Contacts are the overlay addresses that a member keeps in its data directory, for its own next
// start and for panaceactl.
type Contacts struct {
	Version int    `json:"version"`
	Self    string `json:"self"`
	// Neighbors are the addresses of agents that the member has had links to, the most recent first.
	Neighbors []string `json:"neighbours"`
}

// ReadContacts returns no contacts and no error if dataDir has none.
func ReadContacts(dataDir string) (Contacts, error) {
	path := filepath.Join(dataDir, contactsFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Contacts{}, nil
	} else if err != nil {
		return Contacts{}, err
	}
	var c Contacts
	if err := json.Unmarshal(data, &c); err != nil {
		return Contacts{}, fmt.Errorf("%s is corrupt and can be deleted: %w", path, err)
	}
	if c.Version > contactsVersion {
		return Contacts{}, fmt.Errorf("%s has version %d, and this program reads up to %d: upgrade it, or delete the file",
			path, c.Version, contactsVersion)
	}
	return c, nil
}

func (m *member) persistContacts(dataDir string, neighbors []string) {
	self := m.Addr()
	if host, port, _ := net.SplitHostPort(self); net.ParseIP(host).IsUnspecified() {
		self = net.JoinHostPort("127.0.0.1", port)
	}
	saved := false
	m.watchOverlay(500*time.Millisecond, func() {
		var linked []string
		for _, neighbor := range m.Neighbors() {
			if neighbor.Name != ControllerName && len(linked) < maxContacts {
				linked = append(linked, neighbor.Address)
			}
		}
		isNew := func(address string) bool { return !slices.Contains(neighbors, address) }
		if saved && !slices.ContainsFunc(linked, isNew) {
			return
		}
		isLinked := func(address string) bool { return slices.Contains(linked, address) }
		neighbors = slices.Concat(linked, slices.DeleteFunc(neighbors, isLinked))
		neighbors, saved = neighbors[:min(len(neighbors), maxContacts)], true
		contacts := Contacts{Version: contactsVersion, Self: self, Neighbors: neighbors}
		data, _ := json.Marshal(contacts) // cannot fail for this type
		if err := renameio.WriteFile(filepath.Join(dataDir, contactsFile), data, 0o644); err != nil {
			m.log.Warn("cannot save the neighbors' addresses", "error", err)
		}
	})
}
