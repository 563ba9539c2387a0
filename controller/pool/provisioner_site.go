package pool

import (
	"errors"

	"panacea/controller/provisioner"
	"panacea/controller/scaling/provider"
	"panacea/controller/scaling/provider/docker"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
)

// provisionerSite implements provisioner.Site for one pool.
type provisionerSite struct {
	name string
	deps Dependencies
	step func(*provisioner.Provisioner) provisioner.PoolSnapshot
}

func (s provisionerSite) Consult(k *provisioner.Provisioner) provisioner.PoolSnapshot {
	return s.step(k)
}

func (s provisionerSite) Store(inventory provisioner.Inventory) error {
	return inventories.Put(s.deps.Store, s.name, inventory)
}

func (s provisionerSite) Announce(events ...fleet.Event) {
	for _, event := range events {
		event.Pool = s.name
		s.deps.Events.Record(event)
	}
}

func (s provisionerSite) Invite(p *config.Provider, machine provisioner.Record) (string, error) {
	token, err := s.deps.Authority.IssueToken(pki.Invitation{Name: machine.Name, TTL: (p.CallTimeout + p.JoinTimeout).Std()})
	if err != nil {
		return "", err
	}
	return p.AgentConfig(s.name, machine.Type, machine.Name, token)
}

func (s provisionerSite) Expel(agent string) error {
	if err := s.deps.Agents.Revoke(agent); err != nil && !errors.Is(err, pki.ErrUnknownAgent) {
		return err
	}
	s.deps.Sessions.Remove(agent)
	return nil
}

func (provisionerSite) Open(spec config.ProviderSpec) provider.Provider {
	if spec.Docker != nil {
		return docker.New(*spec.Docker)
	}
	return provider.Plugin{Command: spec.Plugin.Command, Settings: spec.Plugin.Settings}
}
