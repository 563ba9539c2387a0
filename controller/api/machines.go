package api

import (
	"net/http"
	"time"
)

// The endpoints for the machines that providers have created.
var (
	GetMachines    = Endpoint[None, Machines]{http.MethodGet, "/v1/machines", "The machines that providers have created"}
	DestroyMachine = Endpoint[MachineName, None]{http.MethodPost, "/v1/machines/destroy", "Destroy an orphaned machine, which is otherwise kept"}
)

// MachineName names a machine.
type MachineName struct {
	Machine string `json:"machine"`
}

// Machines lists the machines of all pools.
type Machines struct {
	Machines []Machine `json:"machines"`
}

// Machine is a provider's machine. Its agent has the same name.
type Machine struct {
	Name string `json:"name"`
	Pool string `json:"pool"`
	Type string `json:"type,omitempty"`
	// State is creating, booting, joined, orphaned or terminating.
	State string    `json:"state"`
	Since time.Time `json:"since"`
}
