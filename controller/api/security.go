package api

import (
	"net/http"
	"time"
)

// The endpoints for who may speak to a site.
var (
	InviteAgent = Endpoint[Invitation, JoinToken]{http.MethodPost, "/v1/agents/token", "Make a token with which an agent can join"}
	GetAgents   = Endpoint[None, Agents]{http.MethodGet, "/v1/agents", "The agents that have joined"}
	RevokeAgent = Endpoint[AgentName, None]{http.MethodPost, "/v1/agents/revoke", "End an agent's membership, and stop using its instances"}
	GetCAs      = Endpoint[None, CAs]{http.MethodGet, "/v1/ca", "The site's CAs"}
	RotateCA    = Endpoint[None, CAs]{http.MethodPost, "/v1/ca/rotate", "Make a new CA; the old one stays trusted until it is retired"}
	RetireCA    = Endpoint[None, CAs]{http.MethodPost, "/v1/ca/retire", "Stop trusting the old CA, and erase its key"}
	RotateToken = Endpoint[Rotation, Credential]{http.MethodPost, "/v1/credentials/rotate", "Replace one of the API's tokens"}
)

// AgentName names an agent.
type AgentName struct {
	Agent string `json:"agent"`
}

// Agents are those that have joined and are not revoked, by name.
type Agents struct {
	Agents []Agent `json:"agents"`
}

// Agent is one member of the site.
type Agent struct {
	Name      string    `json:"name"`
	Connected bool      `json:"connected"`
	Joined    time.Time `json:"joined"`
	// Expires and CA are those of its newest certificate. CA is a generation.
	Expires time.Time `json:"expires"`
	CA      int       `json:"ca"`
}

// CAs are those that the site trusts, oldest first. The last one signs.
type CAs struct {
	CAs []CA `json:"cas"`
}

// CA is one generation of a site's CA.
type CA struct {
	Generation int `json:"generation"`
	// Key is a digest of its public key.
	Key     string    `json:"key"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
	// Agents counts those whose newest certificate it signed.
	Agents int `json:"agents"`
}

// Rotation asks for a new API token.
type Rotation struct {
	Role Role `json:"role"`
	// GraceSeconds is how long the role's earlier tokens stay valid, at most 30 days.
	GraceSeconds float64 `json:"grace_seconds"`
}

// Credential is a new API token.
type Credential struct {
	Token string `json:"token"`
}
