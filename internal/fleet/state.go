package fleet

import "strings"

// State is what the controller intends for an instance. Health never overwrites it.
type State string

// The states of an instance.
const (
	Starting     State = "starting"
	Standby      State = "standby"
	Active       State = "active"
	Draining     State = "draining"
	Rejuvenating State = "rejuvenating"
	Stopped      State = "stopped"
)

// Health is what the balancer has observed of an instance's current run.
type Health string

// The kinds of health.
const (
	Unchecked Health = "unchecked"
	Healthy   Health = "healthy"
	Unhealthy Health = "unhealthy"
)

// InstanceID names an instance within a site: the agent's name, a slash, and the instance's name.
func InstanceID(agent, instance string) string { return agent + "/" + instance }

// SplitInstanceID is the inverse of InstanceID.
func SplitInstanceID(id string) (agent, instance string) {
	agent, instance, _ = strings.Cut(id, "/")
	return agent, instance
}
