package rejuvenation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"panacea/internal/fleet"
)

const (
	// A resource has low headroom once it has stayed above lowHeadroomShare of its limit for
	// lowHeadroomDelay, with no restart due.
	lowHeadroomShare = 0.85
	lowHeadroomDelay = 20 * time.Second
	// noticeRepeatDelay is how long a notice must be absent before it raises another event.
	noticeRepeatDelay = time.Hour
)

// findingState is what the arbiter tracks of an instance's fleet.Findings. It is not stored.
type findingState struct {
	run               fleet.RunID
	childFailureCount int
	// lastCrashCause is the resource of the latest crash forecast, which may lapse during a drain.
	lastCrashCause   fleet.Resource
	heapCheckStarted time.Time
	lowHeadroomSince time.Time
	notices          []fleet.Notice
	noticeSeenAt     map[fleet.NoticeCode]time.Time
}

// Notices returns the instance's notices as of the last step.
func (i *Instance) Notices() []fleet.Notice { return i.findings.notices }

// updateFindings raises an event for each new notice and child process failure.
func (p *Pool) updateFindings(inst *Instance) {
	view, state := inst.view, &inst.findings
	if !view.Measured {
		state.notices = nil
		return
	}
	if state.run != view.Run {
		state.run, state.childFailureCount, state.lowHeadroomSince = view.Run, 0, time.Time{}
		if view.Run.Started < p.resumedAt.UnixMilli() {
			state.childFailureCount = view.ChildFailures.Count // an earlier controller has counted these
		}
	}
	if crash := view.Forecast.Crash; crash.Predicted {
		state.lastCrashCause = crash.Cause
	}
	if failures := view.ChildFailures; failures.Count > state.childFailureCount {
		p.Crashes += uint64(failures.Count - state.childFailureCount)
		p.emitWarning(inst, fleet.EventCrashed, fmt.Sprintf("a child process failed (%d in this run): %s",
			failures.Count, failures.Detail))
	}
	state.childFailureCount = view.ChildFailures.Count
	state.notices = append(slices.Clip(view.Notices), p.checkHeadroom(inst)...)
	for _, notice := range state.notices {
		if state.noticeSeenAt == nil {
			state.noticeSeenAt = map[fleet.NoticeCode]time.Time{}
		}
		if p.since(state.noticeSeenAt[notice.Code]) > noticeRepeatDelay {
			p.emitWarning(inst, fleet.EventNotice, notice.Message)
		}
		state.noticeSeenAt[notice.Code] = p.input.Now
	}
}

// checkHeadroom returns a notice if a resource stays near its limit with no failure predicted.
func (p *Pool) checkHeadroom(inst *Instance) []fleet.Notice {
	uses, since := &inst.view.Sample.Use, &inst.findings.lowHeadroomSince
	for _, r := range fleet.Exhaustible {
		use := uses[r]
		if !use.Limit.Known || use.Used.Value <= lowHeadroomShare*use.Limit.Value || inst.Operation.Goal != "" {
			continue
		}
		*since = cmp.Or(*since, p.input.Now)
		crash := inst.view.Forecast.Crash
		if p.since(*since) < lowHeadroomDelay || crash.Predicted && !crash.Unproven && crash.Cause == r {
			return nil
		}
		return []fleet.Notice{{Code: fleet.NoticeLowHeadroom, Message: fmt.Sprintf(
			"low headroom: %s is at %s of %s (%.0f%%; limit from %s) with no sustained growth, so a spike could exhaust it; raise the limit",
			r, r.Format(use.Used.Value), r.Format(use.Limit.Value), 100*use.Used.Value/use.Limit.Value, use.Source)}}
	}
	*since = time.Time{}
	return nil
}
