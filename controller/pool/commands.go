package pool

import (
	"cmp"
	"time"

	"panacea/rejuvenation"
)

// Action is what an operator asks of an instance or a pool.
type Action int

// The actions. Rejuvenate and Drain apply only to instances, and Scale only to the pool.
const (
	Rejuvenate Action = iota
	Drain
	Approve
	Hold
	Release
	Scale
)

// Command is an operator's request.
type Command struct {
	Action Action
	// InstanceIDs is nil for a command on the whole pool.
	InstanceIDs []string
	Reason      string
	// Duration is that of a Hold or a Scale.
	Duration time.Duration
	// ActiveCount is the target of a Scale; zero ends the override.
	ActiveCount int
}

// Result is the outcome of a Command.
type Result struct {
	AppliedToPool bool
	// AppliedIDs are the instances that the command applied to.
	AppliedIDs []string
	// Refusals has the reason for each target that it did not apply to.
	Refusals []string
	// Snapshot is from the step after the command.
	Snapshot *Snapshot
}

// Execute applies command and returns once its effect is stored. After an error it has had no effect.
func (p *Pool) Execute(command Command) (result Result, err error) {
	stopErr := p.call(func() { result, err = p.executeCommand(command) })
	return result, cmp.Or(stopErr, err)
}

func (p *Pool) executeCommand(command Command) (Result, error) {
	// The arbiter validates and timestamps a command as of its last step.
	p.step(time.Now())
	if p.storeErr != nil {
		return Result{}, p.storeErr
	}
	ids := command.InstanceIDs
	if ids == nil {
		ids = []string{""}
	}
	var result Result
	for _, id := range ids {
		inst := p.arbiter.Find(id)
		if inst == nil && id != "" {
			result.Refusals = append(result.Refusals, id+" has just left the pool")
			continue
		}
		switch err := command.applyTo(p.arbiter, inst); {
		case err != nil:
			result.Refusals = append(result.Refusals, err.Error())
		case inst == nil:
			result.AppliedToPool = true
		default:
			result.AppliedIDs = append(result.AppliedIDs, id)
		}
	}
	p.storeChanges(time.Now())
	if p.storeErr != nil {
		p.arbiter.Revert()
		p.publishedEventCount = 0
		p.publishSummary()
		return Result{}, p.storeErr
	}
	p.step(time.Now())
	result.Snapshot = p.Snapshot()
	return result, nil
}

// applyTo changes the arbiter's state for inst, or for the whole pool if inst is nil.
func (c Command) applyTo(arbiter *rejuvenation.Pool, inst *rejuvenation.Instance) error {
	switch c.Action {
	case Rejuvenate:
		return arbiter.Rejuvenate(inst, c.Reason)
	case Drain:
		return arbiter.Drain(inst, c.Reason)
	case Approve:
		return arbiter.ApproveDue(inst)
	case Hold:
		arbiter.HoldFor(inst, c.Duration, c.Reason)
	case Release:
		arbiter.Release(inst)
	case Scale:
		arbiter.Scale(c.ActiveCount, c.Duration, c.Reason)
	}
	return nil
}
