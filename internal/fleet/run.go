package fleet

import "fmt"

// RunID tells one life of an instance from the next, even when a pid is reused.
// The zero value means that the instance has never run.
type RunID struct {
	PID int `json:"pid"`
	// Started is the process's start time in Unix milliseconds, on the agent's clock.
	Started int64 `json:"started"`
}

func (r RunID) String() string { return fmt.Sprintf("%d@%d", r.PID, r.Started) }

// Ending is how a run ended.
type Ending string

// The endings, as a recording's event column spells them.
const (
	Censored Ending = "" // it was stopped before it failed
	Crashed  Ending = "crash"
	TooSlow  Ending = "slo"
)

// KillCause is why a crashed run was killed. It is empty if it was not, or if that is unknown.
type KillCause string

// The kill causes.
const (
	KilledByOOM    KillCause = "memory" // by the kernel, or by its own runtime
	KilledBySignal KillCause = "signal" // SIGKILL, with no sign that memory was short
)

// Run is the recorded life of an instance, with samples in time order.
type Run struct {
	Label   string
	Samples []Sample
	Ending  Ending
	Kill    KillCause
}
