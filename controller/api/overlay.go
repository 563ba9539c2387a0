package api

import "net/http"

// The endpoints for the overlay among a site's agents and controller.
var (
	GetOverlay      = Endpoint[None, Overlay]{http.MethodGet, "/v1/overlay", "The members and links of the site's overlay"}
	RotateGossipKey = Endpoint[None, Overlay]{http.MethodPost, "/v1/overlay/rotate-key", "Replace the gossip key on every member, with no downtime"}
)

// Overlay is a site's overlay as its controller sees it.
type Overlay struct {
	// KeyGeneration counts the rotations of the controller's gossip key.
	KeyGeneration uint64          `json:"key_generation"`
	Members       []OverlayMember `json:"members"`
	Links         []OverlayLink   `json:"links"`
}

// OverlayMember is an agent, or the controller.
type OverlayMember struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Path leads from the controller to the member, both included. It is absent if there is none.
	Path []string `json:"path,omitempty"`
	// Relayed means that the agent's reports and orders go through the overlay.
	Relayed bool `json:"relayed"`
	// Avoided means that it is forecast to fail or about to reboot, so others relay around it.
	Avoided       bool   `json:"avoided"`
	KeyGeneration uint64 `json:"key_generation"`
}

// OverlayLink is a working link.
type OverlayLink struct {
	From string `json:"from"`
	To   string `json:"to"`
	// DelayMs is the round trip.
	DelayMs float64 `json:"delay_ms"`
}
