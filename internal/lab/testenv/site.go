package testenv

import (
	"fmt"
	"path/filepath"

	"panacea/internal/pki"
)

// Site is a controller on loopback, which agents can be added to.
type Site struct {
	Name       string
	Controller *Process
	// Config is the controller's config file; API and Agents are its two listeners.
	Config, DataDir, API, Agents string

	env       *Environment
	bin       string
	authority *pki.Authority
}

// StartSite starts the controller from the directory bin, and does not wait for it. Its config is
// settings after the keys site, data_dir, api and agents.
func (r *Environment) StartSite(bin, name, settings string) (*Site, error) {
	port, err := r.Ports(2)
	if err != nil {
		return nil, err
	}
	s := &Site{Name: name, DataDir: r.Path(name), API: Loopback(port), Agents: Loopback(port + 1), env: r, bin: bin}
	if s.authority, err = pki.CreateOrOpen(pki.Dir(s.DataDir), name); err != nil {
		return nil, err
	}
	if err := s.WriteConfig(settings); err != nil {
		return nil, err
	}
	s.Controller, err = r.Start(name, filepath.Join(bin, "panacea-controller"), "--config", s.Config)
	return s, err
}

// WriteConfig replaces the settings in the controller's config file.
func (s *Site) WriteConfig(settings string) (err error) {
	s.Config, err = s.env.Write(s.Name+".yaml", fmt.Sprintf("site: %s\ndata_dir: %q\napi: {listen: %q}\nagents: {listen: %q}\n%s",
		s.Name, s.DataDir, s.API, s.Agents, settings))
	return err
}

// StartAgent starts an agent that joins the site, with its data in the directory SITE-NAME. Its
// config is settings after the keys name, data_dir, controller and token.
func (s *Site) StartAgent(name, settings string) (*Process, error) {
	token, err := s.authority.IssueToken(pki.Invitation{Name: name})
	if err != nil {
		return nil, err
	}
	label := s.Name + "-" + name
	config, err := s.env.Write(label+".yaml", fmt.Sprintf("name: %s\ndata_dir: %q\ncontroller: %q\ntoken: %s\n%s",
		name, s.env.Path(label), s.Agents, token, settings))
	if err != nil {
		return nil, err
	}
	return s.env.Start(label, filepath.Join(s.bin, "panacea-agent"), "--config", config)
}
