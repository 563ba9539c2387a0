package fleet

import (
	"time"
)

// Event records something that Panacea did or noticed, and why.
type Event struct {
	// Seq is given by the store, and only grows.
	Seq      uint64    `json:"seq"`
	Time     time.Time `json:"time"`
	Kind     EventKind `json:"kind"`
	Pool     string    `json:"pool,omitempty"`
	Instance string    `json:"instance,omitempty"`
	// Warning marks what an operator should look at.
	Warning bool `json:"warning,omitempty"`
	// Urgent marks a warning about an instance that is left to fail unless an operator acts.
	Urgent bool `json:"urgent,omitempty"`
	// Message says why, with the numbers.
	Message string `json:"message"`
	// Evidence is a directory on the instance's machine.
	Evidence string `json:"evidence,omitempty"`
}

// Text is the message, and where any evidence is, as scp writes it: AGENT:DIRECTORY.
func (e Event) Text() string {
	if e.Evidence == "" {
		return e.Message
	}
	agent, _ := SplitInstanceID(e.Instance)
	return e.Message + "; evidence is in " + agent + ":" + e.Evidence
}

// EventKind is a stable code for scripts and alerts.
type EventKind string

// The kinds of event.
const (
	EventJoined      EventKind = "joined"
	EventLeft        EventKind = "left"
	EventReady       EventKind = "ready"
	EventActivated   EventKind = "activated"
	EventDue         EventKind = "due"
	EventWaiting     EventKind = "waiting"
	EventDraining    EventKind = "draining"
	EventDrained     EventKind = "drained"
	EventRestarting  EventKind = "restarting"
	EventRejuvenated EventKind = "rejuvenated"
	EventCancelled   EventKind = "cancelled"
	EventStarting    EventKind = "starting"
	EventStopping    EventKind = "stopping"
	EventCrashed     EventKind = "crashed"
	EventExited      EventKind = "exited"
	EventUnhealthy   EventKind = "unhealthy"
	EventBackoff     EventKind = "backoff"
	EventModel       EventKind = "model"
	EventOperator    EventKind = "operator"
	EventAgent       EventKind = "agent"
	EventController  EventKind = "controller"
	EventLearned     EventKind = "learned"
	EventRelease     EventKind = "release"
	EventScaling     EventKind = "scaling"
	EventProvider    EventKind = "provider"
	EventSites       EventKind = "sites"
	EventShares      EventKind = "shares"
	EventNotice      EventKind = "notice"
)

// EventKinds lists them all.
var EventKinds = []EventKind{
	EventJoined, EventLeft, EventReady, EventActivated, EventDue, EventWaiting, EventDraining, EventDrained, EventRestarting,
	EventRejuvenated, EventCancelled, EventStarting, EventStopping, EventCrashed, EventExited, EventUnhealthy, EventBackoff,
	EventModel, EventOperator, EventAgent, EventController, EventLearned, EventRelease, EventScaling, EventProvider, EventSites, EventShares,
	EventNotice,
}
