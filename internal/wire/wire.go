// Package wire defines the JSON messages between agents and their controller.
//
// Messages carry full state, not deltas: an agent reports all its instances each second and immediately
// on any change, and the controller resends a command until a report shows its effect. A lost or
// duplicated message is therefore harmless.
package wire

import (
	"time"

	"panacea/internal/fleet"
)

// Report is an agent's full state. The NATS subject, not the body, identifies the sender.
type Report struct {
	// Session is random for each agent process, and Seq counts its reports from 1.
	Session   string     `json:"session"`
	Seq       uint64     `json:"seq"`
	Instances []Instance `json:"instances"`
	// Leaving is set on an agent's last report. Its services keep running.
	Leaving bool `json:"leaving,omitempty"`
}

// Phase is an instance's lifecycle state, as the agent observes it.
type Phase string

// The phases of an instance.
const (
	Running Phase = "running"
	Busy    Phase = "busy"    // the agent is starting or stopping it
	Exited  Phase = "exited"  // it exited unexpectedly, and the agent will restart it
	Stopped Phase = "stopped" // it waits for a start command
)

// Instance is one instance in a report.
type Instance struct {
	Name string `json:"name"`
	Pool string `json:"pool"`
	// Address is the host:port at which the balancer reaches the service.
	Address string `json:"address"`
	// Type is the instance type for scaling; empty is the pool's default.
	Type  string `json:"type,omitempty"`
	Phase Phase  `json:"phase"`
	// Run is the current run, or the last one unless the instance is running.
	Run fleet.RunID `json:"run"`
	// Sample is absent from a report sent between two samples, and when the service is down.
	// Latency and request rate are left for the controller to fill in.
	Sample *fleet.Sample `json:"sample,omitempty"`
	// Findings are those of the current run's latest sample.
	fleet.Findings
	// Worker marks a service with no port. Its Address is empty, and the agent reports its Health,
	// with the reason for a failed check in HealthError.
	Worker      bool         `json:"worker,omitempty"`
	Health      fleet.Health `json:"health,omitempty"`
	HealthError string       `json:"health_error,omitempty"`
	// LastEnd describes the most recent run that ended.
	LastEnd *End `json:"last_end,omitempty"`
	// Problem is the error of the last command, start or probe; empty once one succeeds.
	Problem string `json:"problem,omitempty"`
	// Removed means that the instance was removed from the config. A restart command only stops it. See
	// AwaitDrain.
	Removed bool `json:"unwanted,omitempty"`
	// StopTimeoutMillis is the instance's stop_timeout: the upper bound of an ordered stop.
	StopTimeoutMillis int64 `json:"stop_timeout_ms,omitempty"`
	// Previous is set if a config change renamed the instance or moved it to another pool. The
	// operator's drain or hold of that instance applies to this one.
	Previous Identity `json:"previous,omitzero"`
}

// Identity is the name and pool of one of the reporting agent's instances.
type Identity struct {
	Name string `json:"name"`
	Pool string `json:"pool"`
}

// End is how a run ended.
type End struct {
	Run fleet.RunID `json:"run"`
	// Ordered is false for a crash.
	Ordered bool `json:"ordered"`
	// Graceful means that it exited cleanly or on a stop signal, as in a deploy, and so is not an aging
	// failure.
	Graceful bool            `json:"graceful,omitempty"`
	Kill     fleet.KillCause `json:"kill,omitempty"`
	// TimedOut marks an ordered stop that ended in SIGKILL after stop_timeout. An ordered stop in
	// which the kernel killed the run has Kill set to fleet.KilledByOOM.
	TimedOut bool `json:"timed_out,omitempty"`
	// StopMillis is the time from the stop signal to the exit, for an ordered stop.
	StopMillis int64 `json:"stop_ms,omitempty"`
	// Detail is human-readable, such as "killed for lack of memory" or "exit status 1".
	Detail string `json:"detail,omitempty"`
	// Evidence is the path, on the agent's machine, of what the evidence hook wrote.
	Evidence string `json:"evidence,omitempty"`
}

// Action selects one of the actions in the agent's own config.
type Action string

// The actions.
const (
	Start   Action = "start"
	Stop    Action = "stop"
	Restart Action = "restart"
	// CollectGarbage forces a collection in a run whose fleet.HeapCheck is pending.
	CollectGarbage Action = "collect_garbage"
	// AwaitDrain tells the agent that a Removed instance is draining, or is queued to drain. The agent
	// stops such an instance undrained only after a minute without this command.
	AwaitDrain Action = "await_drain"
)

// Command asks an agent to act on one run. The agent ignores it unless Run is the run that it
// reports for the instance, and while it is busy with that instance.
type Command struct {
	Instance string      `json:"instance"`
	Action   Action      `json:"action"`
	Run      fleet.RunID `json:"run"`
	// Evidence asks for the evidence hook, if there is one, before the run is ended.
	Evidence bool `json:"evidence,omitempty"`
}

// ReportInterval is how often an agent samples and reports.
const ReportInterval = time.Second

// MaxInstances is the most instances that one agent may have.
const MaxInstances = 256
