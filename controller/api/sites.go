package api

import "net/http"

// The endpoints of the federation. Any site answers for all of them.
var (
	GetSites     = Endpoint[None, Sites]{http.MethodGet, "/v1/sites", "Sites, links and the plan"}
	InviteSite   = Endpoint[Invitation, JoinToken]{http.MethodPost, "/v1/sites/token", "Make a token with which another site can join"}
	EvacuateSite = Endpoint[SiteName, None]{http.MethodPost, "/v1/sites/evacuate", "Move a site's requests to other sites"}
	RestoreSite  = Endpoint[SiteName, None]{http.MethodPost, "/v1/sites/restore", "End an evacuation"}
	RemoveSite   = Endpoint[SiteName, None]{http.MethodPost, "/v1/sites/remove", "Take a site out of the federation, and stop trusting it"}
	PinShares    = Endpoint[Pin, None]{http.MethodPost, "/v1/sites/pin", "Fix where a site sends a pool's requests"}
	UnpinShares  = Endpoint[Pin, None]{http.MethodPost, "/v1/sites/unpin", "Hand pinned shares back to the manager"}
)

// SiteName names a site.
type SiteName struct {
	Site string `json:"site"`
}

// Invitation asks for a join token.
type Invitation struct {
	// Name, if set, is the only name that may join.
	Name string `json:"name,omitempty"`
	// Seconds is how long the token lasts, at most 7 days. Default: an hour.
	Seconds float64 `json:"seconds,omitempty"`
}

// JoinToken admits one site or agent, once.
type JoinToken struct {
	Token string `json:"token"`
}

// Pin fixes the shares of one site and pool.
type Pin struct {
	Pool string `json:"pool"`
	Site string `json:"site"`
	// Shares, from 0 to 1, are by the site that serves them. The rest stays.
	Shares map[string]float64 `json:"shares,omitempty"`
}

// Sites is the federation as one site sees it.
type Sites struct {
	Self string `json:"self"`
	// Federated is false, and the rest is empty, at a site whose config has no federation.
	Federated bool `json:"federated"`
	// Manager is empty while this site hears none.
	Manager string `json:"manager,omitempty"`
	// Term and Plan identify the plan in force.
	Term     uint64       `json:"term"`
	Plan     uint64       `json:"plan"`
	Sites    []Site       `json:"sites"`
	Links    []SiteLink   `json:"links"`
	Pools    []SharedPool `json:"pools"`
	Problems []string     `json:"problems,omitempty"`
}

// Site is one member of the federation.
type Site struct {
	Name      string `json:"name"`
	Address   string `json:"address,omitempty"`
	Voter     bool   `json:"voter"`
	Witness   bool   `json:"witness,omitempty"`
	Evacuated bool   `json:"evacuated,omitempty"`
	Reachable bool   `json:"reachable"`
	// Path leads from the site that answers to this one, and takes RoundTripMs there and back.
	Path        []string `json:"path,omitempty"`
	RoundTripMs float64  `json:"round_trip_ms"`
}

// SiteLink is a working link of the overlay.
type SiteLink struct {
	From        string  `json:"from"`
	To          string  `json:"to"`
	RoundTripMs float64 `json:"round_trip_ms"`
}

// SharedPool is one pool at one site. Without a manager, only the answering site's are known.
type SharedPool struct {
	Pool string `json:"pool"`
	Site string `json:"site"`
	// Demand, from its own clients, and Capacity are in requests per second.
	Demand   float64 `json:"demand"`
	Capacity float64 `json:"capacity"`
	// Untested means that it has never been short, so its capacity may be higher.
	Untested bool `json:"untested,omitempty"`
	// Worn means that ageing, not speed, limits its capacity.
	Worn      bool `json:"worn,omitempty"`
	Instances int  `json:"instances"`
	// LifeSeconds is the time left to the instance nearest to failure; absent if none is in sight.
	LifeSeconds float64 `json:"life_seconds,omitempty"`
	// Shares, from 0 to 1, are the parts of its demand that other sites serve now.
	Shares map[string]float64 `json:"shares,omitempty"`
	Pinned bool               `json:"pinned,omitempty"`
	// InFlight counts the requests at its instances.
	InFlight int `json:"in_flight"`
}
