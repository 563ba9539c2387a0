package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"panacea/controller/api"
	"panacea/controller/provisioner"
)

// machineStateNames has the API's names for the stages whose stored names differ.
var machineStateNames = map[provisioner.Stage]string{provisioner.Orphaned: "orphaned", provisioner.Terminating: "terminating"}

func formatMachineState(stage provisioner.Stage) string {
	return cmp.Or(machineStateNames[stage], string(stage))
}

func (h *handlers) listMachines(context.Context, api.None) (api.Machines, error) {
	machines := []api.Machine{}
	for _, p := range h.Pools.All() {
		for _, r := range p.Snapshot().Machines {
			machines = append(machines, api.Machine{Name: r.Name, Pool: p.Name(), Type: r.Type, State: formatMachineState(r.Stage), Since: r.Since})
		}
	}
	return api.Machines{Machines: machines}, nil
}

func (h *handlers) destroyMachine(_ context.Context, in api.MachineName) (api.None, error) {
	for _, p := range h.Pools.All() {
		switch stage, found := p.DestroyOrphan(in.Machine); {
		case !found:
		case stage == provisioner.Orphaned || stage == provisioner.Terminating:
			return api.None{}, nil
		default:
			return api.None{}, api.Conflict(fmt.Errorf(
				"machine %s is %s, not orphaned: the pool drains and destroys it when it scales in", in.Machine, formatMachineState(stage)))
		}
	}
	return api.None{}, &api.Error{
		Status: http.StatusNotFound, Message: fmt.Sprintf("there is no machine %.80q: `panaceactl machines` lists them", in.Machine),
	}
}
