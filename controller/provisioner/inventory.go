// Package provisioner creates and destroys machines to match a pool's demand, without leaking any. A
// Provisioner decides, with no IO and no clock; Run stores its decisions before it calls the providers.
package provisioner

import (
	"fmt"
	"strings"
	"time"

	"panacea/internal/config"
	"panacea/internal/fleet"
)

const inventoryVersion = 2

// Inventory is the stored state of a Provisioner: every machine that may exist.
type Inventory struct {
	Version int `json:"version"`
	// Owner tags this pool's machines, and is the prefix of their names. Its random suffix makes it unique
	// across pools and controllers.
	Owner   string   `json:"owner"`
	Records []Record `json:"records"`
	// Tombstones name the machines destroyed last. One that appears later, because its creation
	// completed after a timeout, is destroyed again.
	Tombstones []string `json:"tombstones,omitempty"`
	// RestoreTime identifies the last restore that Records take into account.
	RestoreTime time.Time `json:"restore_time,omitzero"`
}

// Stage is a machine's lifecycle state.
type Stage string

// The stages.
const (
	Creating    Stage = "creating" // it may or may not exist
	Booting     Stage = "booting"
	Orphaned    Stage = "stray" // it has this pool's owner tag, but its state is unknown
	Joined      Stage = "joined"
	Terminating Stage = "doomed" // until the provider confirms that it is gone
)

// Record is one machine. Its name is its agent's too.
type Record struct {
	Name  string    `json:"name"`
	Type  string    `json:"type,omitempty"`
	Stage Stage     `json:"stage"`
	Since time.Time `json:"since"`
	// Maker is stored so that the machine can be destroyed after the config has changed.
	Maker config.ProviderSpec `json:"maker"`
}

// Check rejects an inventory that a later release wrote.
func (l Inventory) Check() error {
	if l.Version > inventoryVersion {
		return fmt.Errorf("its machines are recorded in format %d, and this controller reads %d: upgrade it",
			l.Version, inventoryVersion)
	}
	return nil
}

// isOwnedBy guards against a provider that lists other owners' machines.
func isOwnedBy(owner, name string) bool {
	return strings.HasPrefix(name, owner+"-") && fleet.CheckName(name) == nil
}

// Condition is an instance's availability to the pool.
type Condition uint8

// The conditions.
const (
	// Lost instances neither report nor respond, or are not in the pool.
	Lost Condition = iota
	// Usable instances serve, or can be made to.
	Usable
	// Stopped instances are usable, but the arbiter does not need them.
	Stopped
	// Reserved instances are controlled by an operator: they are neither counted nor destroyed.
	Reserved
)

// Instance is an instance of the pool, whether or not a provider created its machine.
type Instance struct {
	Agent, Type string
	Condition   Condition
	// Unreported means that its agent has not reported since the controller started.
	Unreported bool
}

// PoolSnapshot is a pool at one moment.
type PoolSnapshot struct {
	Now time.Time
	// Provider is nil once it has left the config.
	Provider  *config.Provider
	Instances []Instance
	// Needed is how many instances should exist, standbys included; zero means unknown.
	Needed int
	// ByType is the minimum count of each type. The remaining machines get DefaultType.
	ByType      map[string]int
	DefaultType string
	// Limit is the maximum number of records, including lost and Terminating machines but not kept
	// orphans.
	Limit int
	// Serving means that some instance serves, so the controller is not partitioned from all machines.
	Serving bool
}
