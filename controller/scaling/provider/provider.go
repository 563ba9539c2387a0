// Package provider defines the interface that creates and destroys machines, and the protocol of the
// plug-ins that implement it. It imports only the standard library, so that a plug-in can be a separate
// module.
package provider

import "context"

// AgentConfigFile is where a machine's agent looks for its config.
const AgentConfigFile = "/etc/panacea/agent.yaml"

// A Provider creates machines that each run an agent and one instance. It keeps no state between
// calls, and any call may be canceled at any point.
//
// Each machine is tagged with its owner as soon as any part of it exists. A provider neither lists nor
// changes a machine that lacks the owner's tag.
type Provider interface {
	// Create creates a machine and starts it, without waiting for it to boot. No name is used
	// twice, and Destroy follows any failure.
	Create(ctx context.Context, order Order) error
	// List returns the owner's machines, including partially created and stopped ones. It may lag behind Create.
	List(ctx context.Context, owner string) ([]Machine, error)
	// Destroy removes whatever exists of a machine. It succeeds if the owner has none of that name.
	Destroy(ctx context.Context, owner, name string) error
}

// Order describes a machine to create.
type Order struct {
	// Owner identifies one pool of one controller.
	Owner string `json:"owner"`
	Name  string `json:"name,omitempty"`
	// AgentConfig belongs in AgentConfigFile. It holds a token that admits this machine only, once.
	AgentConfig string `json:"agent_config,omitempty"`
}

// Machine is a machine that exists.
type Machine struct {
	Name string `json:"name"`
	// Down means that it is neither running nor starting.
	Down bool `json:"down,omitempty"`
	// Reason optionally says why it is Down.
	Reason string `json:"reason,omitempty"`
	// Terminated means that a Down machine no longer exists, and is listed only to report Reason.
	Terminated bool `json:"terminated,omitempty"`
}
