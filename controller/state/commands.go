// Package state defines the commands that change a site's stored state.
package state

import (
	"encoding/json"

	"panacea/internal/fleet"
	"panacea/rejuvenation"
)

// Command is one atomic change of a site's state. It is plain data that survives JSON encoding,
// and applying the same sequence of commands to two stores gives the same state.
type Command interface{ isCommand() }

// SavePool stores the changes of one pool, with their events.
type SavePool struct {
	Pool    string
	Changes rejuvenation.Changes
}

// AppendEvents stores events that belong to no change of a pool.
type AppendEvents struct{ Events []fleet.Event }

// PutDocument stores a JSON document under Key in Bucket.
type PutDocument struct {
	Bucket, Key string
	Document    json.RawMessage
}

func (SavePool) isCommand()     {}
func (AppendEvents) isCommand() {}
func (PutDocument) isCommand()  {}
