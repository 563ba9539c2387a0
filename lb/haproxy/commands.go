package haproxy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// applyPlan sends p's commands to the current worker, and reports whether it accepted any. A refused
// command is added to p.problems and does not block the others: the plan closes a healthy server
// only after the statistics have shown another one up.
func (b *Balancer) applyPlan(l *replica, current *worker, p *plan) (changed bool, err error) {
	for _, command := range slices.Concat(p.enableCommands, p.disableCommands) {
		refusal, err := b.sendCommand(l, current, command)
		if err != nil {
			return changed, err
		}
		if refusal == "" {
			changed = true
			continue
		}
		p.problems = append(p.problems, refusal)
		if strings.HasPrefix(command, "shutdown sessions") {
			p.drained = nil
		}
	}
	// A static algorithm, such as `balance source`, refuses weights until the next reload. That is
	// not a pool problem, since states and statistics are unaffected.
	for _, command := range p.weightCommands {
		if l.fixedWeightsPID == current.pid {
			break
		}
		refusal, err := b.sendCommand(l, current, command)
		if err != nil {
			return changed, err
		}
		if strings.Contains(refusal, "static LB algorithm") {
			l.fixedWeightsPID = current.pid
			b.options.Logger.Warn("the HAProxy backend keeps its configured weights: use a dynamic algorithm, or hash-type consistent",
				"socket", l.address, "refusal", refusal)
		} else if refusal != "" {
			p.problems = append(p.problems, refusal)
		}
	}
	return changed, nil
}

// sendCommand returns an empty refusal if the worker accepted command. After an error, no other
// command can succeed either.
func (b *Balancer) sendCommand(l *replica, current *worker, command string) (refusal string, err error) {
	reply, err := current.execute(command)
	// Before 2.6, `add server` and `del server` are experimental. The mode lasts for the session.
	if err == nil && strings.Contains(reply, "experimental mode") {
		if _, err = current.execute("experimental-mode on"); err == nil {
			reply, err = current.execute(command)
		}
	}
	switch {
	case err != nil:
		return "", err
	case strings.HasPrefix(reply, "Permission denied"):
		return "", errors.New("permission denied: give the socket `level admin`")
	case reply != "" && !strings.HasSuffix(reply, "New server registered.") && !strings.HasPrefix(command, "del server"):
		return fmt.Sprintf("%s: %.200s", command, strings.ReplaceAll(reply, "\n", "; ")), nil
	}
	b.options.Logger.Debug("HAProxy accepted a command", "socket", l.address, "command", command)
	return "", nil
}
