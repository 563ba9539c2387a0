package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"panacea/cmd/panaceactl/internal/standalone"
	"panacea/controller/api"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/version"
	"panacea/internal/wire"
	"panacea/overlay/site"
)

const (
	// controllerQueryTimeout bounds the wait for an unresponsive controller before the agents are queried.
	controllerQueryTimeout = 15 * time.Second
	agentQueryTimeout      = 5 * time.Second
)

// newStatusFetcher adds --agent, and returns a function that queries the controller and falls back to the
// agents.
func newStatusFetcher(cmd *cobra.Command, conn *connection) func(pool string) (api.Status, error) {
	agent := cmd.Flags().String("agent", "", "query the agent at this overlay `address` (port "+config.DefaultAgentOverlayPort+" by default) for the last known state, instead of the controller")
	return func(pool string) (api.Status, error) {
		if *agent != "" {
			state, err := conn.queryAgent(cmd.Context(), *agent)
			if err != nil {
				return api.Status{}, err
			}
			return convertGossipState(state, pool, time.Now())
		}
		status, err := conn.queryController(cmd.Context(), pool)
		if !errors.Is(err, api.ErrUnreachable) {
			return status, err
		}
		for _, dir := range conn.listMemberDataDirs() {
			if state, queryErr := queryKnownAgents(cmd.Context(), dir); queryErr == nil {
				return convertGossipState(state, pool, time.Now())
			}
		}
		return status, fmt.Errorf("%w; use --agent to query an agent for the last known state", err)
	}
}

func (c *connection) queryController(ctx context.Context, pool string) (api.Status, error) {
	client, err := c.newClient()
	if err != nil {
		return api.Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, controllerQueryTimeout)
	defer cancel()
	return api.Call(ctx, client, api.GetStatus, api.PoolQuery{Pool: pool})
}

// listMemberDataDirs lists the data directories of the controllers and agents that the flags could refer to.
func (c *connection) listMemberDataDirs() []string {
	if access := c.resolveAccess(); access.DataDir != "" {
		return []string{access.DataDir}
	} else if access.Address != "" {
		return nil // the address may belong to a different site than the local one
	}
	dirs := listSiteDataDirs()
	for _, file := range []string{"agent.yaml", config.DefaultAgentFile} {
		if a, err := config.LoadAgent(file); err == nil {
			dirs = append(dirs, a.DataDir)
		}
	}
	return slices.Concat(dirs, []string{config.DefaultAgentDir}, standalone.DataDirs())
}

// loadIdentity loads the TLS identity from an agent's or a controller's data directory.
func loadIdentity(dir string) (*pki.Identity, error) {
	if authority, err := pki.Open(pki.Dir(dir)); err == nil {
		return authority.Identity()
	}
	credentials, err := pki.OpenCredentialStore(dir)
	if err != nil {
		return nil, err
	}
	if credentials.Identity() == nil {
		return nil, fmt.Errorf("%s contains no agent or controller credentials", dir)
	}
	return credentials.Identity(), nil
}

func queryKnownAgents(ctx context.Context, dir string) (site.State, error) {
	contacts, err := site.ReadContacts(dir)
	if err != nil {
		return site.State{}, err
	}
	identity, err := loadIdentity(dir)
	if err != nil {
		return site.State{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, agentQueryTimeout)
	defer cancel()
	return site.Reader{Identity: identity}.FetchFromAny(ctx, contacts)
}

func (c *connection) queryAgent(ctx context.Context, address string) (site.State, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		address = net.JoinHostPort(address, config.DefaultAgentOverlayPort)
	}
	reader, err := c.newStateReader()
	if err != nil {
		return site.State{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, agentQueryTimeout)
	defer cancel()
	return reader.FetchState(ctx, address)
}

func (c *connection) newStateReader() (site.Reader, error) {
	if access := c.resolveAccess(); access.HasToken() && access.CAFile != "" {
		token, roots, err := access.Credentials()
		return site.Reader{Token: token, Roots: roots}, err
	}
	for _, dir := range c.listMemberDataDirs() {
		if identity, err := loadIdentity(dir); err == nil {
			return site.Reader{Identity: identity}, nil
		}
	}
	return site.Reader{}, exitError{errors.New("--agent needs --token-file and --ca-file (the site's CA), " +
		"or the --data-dir of its controller or of an agent"), exitUsage}
}

// convertGossipState merges the controller's last gossiped state with the agents' later observations.
func convertGossipState(state site.State, poolFilter string, now time.Time) (api.Status, error) {
	if len(state.Pools) == 0 {
		return api.Status{}, fmt.Errorf("%w, and agent %s has not received its state", api.ErrUnreachable, state.Agent)
	}
	source := fmt.Sprintf("this is the state that agent %s has by gossip, with no load or samples; the controller is ", state.Agent)
	switch {
	case state.ControllerUp:
		source += "up: query it with --api"
	case state.ControllerLostSeconds > 0:
		source += "unreachable for " + formatSeconds(float64(state.ControllerLostSeconds))
	default:
		source += "unreachable"
	}
	status := api.Status{Site: state.Site, Version: version.Version, Time: now}
	for _, p := range state.Pools {
		if poolFilter != "" && poolFilter != p.Name {
			continue
		}
		pool := api.PoolStatus{
			Name: p.Name, Mode: p.Mode, Listen: p.Listen, Desired: p.Desired, LeadSeconds: float64(p.LeadSeconds),
			Rejuvenations: p.Rejuvenations, Crashes: p.Crashes, Problems: []string{source},
			Instances: convertGossipInstances(state, p.Name, now),
		}
		for _, inst := range pool.Instances {
			if inst.State == fleet.Active && inst.Health == fleet.Healthy {
				pool.Serving++
			}
		}
		status.Pools = append(status.Pools, pool)
	}
	if len(status.Pools) == 0 {
		return status, api.NotFound("pool", poolFilter)
	}
	return status, nil
}

func convertGossipInstances(state site.State, pool string, now time.Time) []api.InstanceStatus {
	instances := []api.InstanceStatus{}
	for agent, summary := range state.Agents {
		for _, seen := range summary.Instances {
			if seen.Pool != pool {
				continue
			}
			intent := state.Intents[agent][seen.Name]
			inst := api.InstanceStatus{
				ID: fleet.InstanceID(agent, seen.Name), Address: seen.Address, Type: seen.Type, Run: seen.Run,
				Problem: seen.Problem,
				State:   cmp.Or(intent.State, fleet.Starting), Health: fleet.Unchecked, Reporting: summary.Reachable,
			}
			if seen.Phase == wire.Running {
				inst.StartedAt = time.UnixMilli(seen.Run.Started)
			}
			switch failure := intent.Failure; {
			case seen.Phase == wire.Exited:
				inst.Problem = cmp.Or(inst.Problem, "crashed; its agent will start it again")
			case seen.Phase != wire.Running:
			case seen.Run != intent.Run:
				inst.Problem = cmp.Or(inst.Problem, "started after the controller's last update")
			default:
				inst.Health = intent.Health
				if !failure.At.IsZero() {
					inst.Remaining = &api.Remaining{Seconds: secondsUntil(failure.At, now),
						LowerSeconds: secondsUntil(failure.Earliest, now), Cause: failure.Cause}
				}
			}
			instances = append(instances, inst)
		}
	}
	slices.SortFunc(instances, func(a, b api.InstanceStatus) int { return cmp.Compare(a.ID, b.ID) })
	return instances
}

func secondsUntil(deadline, now time.Time) float64 {
	return max(deadline.Sub(now).Round(time.Second).Seconds(), 0)
}
