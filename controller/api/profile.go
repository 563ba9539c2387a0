package api

import "net/http"

// TakeProfile is a POST because a profile costs processor time, and so is the operator's to take.
var TakeProfile = Endpoint[ProfileQuery, Download]{http.MethodPost, "/v1/profile", "Profile the controller itself, for go tool pprof"}

// ProfileQuery picks a profile.
type ProfileQuery struct {
	// Kind is cpu, which takes ten seconds, or one of Go's own, such as heap or goroutine.
	Kind string `json:"kind"`
}
