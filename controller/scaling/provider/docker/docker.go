// Package docker provides containers, in each of which an agent runs the service.
package docker

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"panacea/controller/scaling/provider"
	"panacea/internal/config"
	"panacea/internal/dockerapi"
)

const (
	ownerLabel = "panacea.owner"
	nameLabel  = "panacea.name"
	agentPath  = "/panacea-agent"
	dataDir    = "/var/lib/panacea-agent/"
)

// Provider implements provider.Provider.
type Provider struct {
	config config.DockerProviderSpec
	engine dockerapi.Client
}

// New returns the provider of a completed config.
func New(c config.DockerProviderSpec) Provider { return Provider{c, dockerapi.New(c.Socket)} }

// Create copies the agent and its config into the container, so that any image works and
// `docker inspect` shows no token.
func (p Provider) Create(ctx context.Context, order provider.Order) error {
	agent, err := os.Open(p.config.AgentProgram)
	if err != nil {
		return err
	}
	defer agent.Close()
	spec := dockerapi.Spec{
		Image: p.config.Image, Entrypoint: []string{agentPath, "--config", provider.AgentConfigFile},
		Labels: map[string]string{ownerLabel: order.Owner, nameLabel: order.Name},
	}
	host := &spec.HostConfig
	host.Init, host.RestartPolicy.Name = true, "unless-stopped" // the agent reaps no orphans
	host.NetworkMode, host.Binds, host.NanoCpus = p.config.Network, p.config.Volumes, int64(p.config.CPUs*1e9)
	host.Memory, host.MemorySwap = int64(p.config.Memory), int64(p.config.Memory)
	id, err := p.engine.Create(ctx, order.Name, spec)
	if errors.Is(err, dockerapi.ErrNotFound) {
		return fmt.Errorf("%w: pull or build it first", err)
	} else if err != nil {
		return err
	}
	archive, writer := io.Pipe()
	defer archive.Close()
	go func() { writer.CloseWithError(writeArchive(writer, agent, order.AgentConfig)) }()
	if err := p.engine.Unpack(ctx, id, archive); err != nil {
		return fmt.Errorf("copy the agent into the container: %w", err)
	}
	return p.engine.Start(ctx, id)
}

// writeArchive writes the agent, its config and its data directory, with modes that work for any user that
// the image runs as.
func writeArchive(w io.Writer, agent *os.File, agentConfig string) error {
	info, err := agent.Stat()
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	add := func(path string, mode, size int64, content io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: path[1:], Mode: mode, Size: size, ModTime: time.Now()}); err != nil {
			return err
		}
		_, err := io.CopyN(archive, content, size)
		return err
	}
	return errors.Join(
		add(agentPath, 0o755, info.Size(), agent),
		add(provider.AgentConfigFile, 0o644, int64(len(agentConfig)), strings.NewReader(agentConfig)),
		add(dataDir, 0o1777, 0, nil),
		archive.Close())
}

// List implements provider.Provider.
func (p Provider) List(ctx context.Context, owner string) ([]provider.Machine, error) {
	containers, err := p.engine.List(ctx, ownerLabel+"="+owner)
	var machines []provider.Machine
	for _, c := range containers {
		down := c.State != "running" && c.State != "restarting" && c.State != "paused"
		machines = append(machines, provider.Machine{Name: c.Labels[nameLabel], Down: down})
	}
	return machines, err
}

// Destroy implements provider.Provider.
func (p Provider) Destroy(ctx context.Context, owner, name string) error {
	containers, err := p.engine.List(ctx, ownerLabel+"="+owner, nameLabel+"="+name)
	for _, c := range containers {
		if failure := p.engine.Remove(ctx, c.ID); !errors.Is(failure, dockerapi.ErrNotFound) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
