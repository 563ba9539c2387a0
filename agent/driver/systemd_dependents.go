package driver

import (
	"bytes"
	"context"
	"slices"
	"strings"
)

// A DependentManager is a Driver whose Stop also stops other services, which Start does not start.
type DependentManager interface {
	// ListDependents returns the running services that Stop would stop too.
	ListDependents(ctx context.Context) ([]string, error)
	// StartDependents queues the start of each of names, and does not wait for them.
	StartDependents(ctx context.Context, names []string) error
}

// stopPropagation has the properties that list the units to which systemd propagates a stop.
var stopPropagation = []string{"RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo"}

func (s systemdDriver) ListDependents(ctx context.Context) ([]string, error) {
	var active []string
	visited := map[string]bool{s.unit: true}
	for queue := []string{s.unit}; len(queue) > 0; queue = queue[1:] {
		unit := systemdDriver{unit: queue[0], user: s.user}
		properties, err := unit.systemctl(ctx, queryTimeout, "show",
			"--property=ActiveState,"+strings.Join(stopPropagation, ","))
		if err != nil {
			return nil, err
		}
		state := readProperty(properties, "ActiveState")
		if unit.unit != s.unit && slices.Contains([]string{"active", "activating", "reloading"}, state) {
			active = append(active, unit.unit)
		}
		for line := range bytes.Lines(properties) {
			if key, value, _ := strings.Cut(string(line), "="); slices.Contains(stopPropagation, key) {
				for name := range strings.FieldsSeq(value) {
					name = unquoteUnitName(name)
					if !visited[name] {
						visited[name], queue = true, append(queue, name)
					}
				}
			}
		}
	}
	return active, nil
}

// unquoteUnitName undoes the shell quoting that systemctl applies to a name with a backslash.
func unquoteUnitName(name string) string {
	if !strings.HasPrefix(name, `"`) {
		return name
	}
	return strings.ReplaceAll(strings.Trim(name, `"`), `\\`, `\`)
}

func (s systemdDriver) StartDependents(ctx context.Context, names []string) (firstErr error) {
	for _, name := range names {
		unit := systemdDriver{unit: name, user: s.user}
		_, err := unit.systemctl(ctx, queryTimeout, "start", "--no-block", "--job-mode=fail")
		if firstErr == nil {
			firstErr = err
		}
	}
	return firstErr
}
