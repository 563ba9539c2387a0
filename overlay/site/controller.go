package site

import (
	"log/slog"
	"maps"
	"net"
	"time"

	"panacea/internal/config"
	"panacea/internal/pki"
)

// forecastPublishInterval is the minimum interval between forecast-only updates, across all topics.
const forecastPublishInterval = 5 * time.Second

// ControllerOptions configure a controller's node in its site's overlay.
type ControllerOptions struct {
	Config   config.Overlay
	Agents   config.Agents
	DataDir  string
	Identity *pki.Identity
	// Tokens returns the API tokens that currently authorize state requests to agents.
	Tokens func() []string
	Logger *slog.Logger
}

// Controller is a controller's node in its site's overlay.
type Controller struct {
	*member
	// AgentServer accepts agents that come through the overlay.
	AgentServer net.Listener
	// Seed is the seed address announced to agents. An empty host means the host of the agent server.
	Seed string

	agentServerPort     string
	tokens              func() []string
	published           map[string]publishedIntents // by topic
	forecastPublishedAt time.Time
}

type publishedIntents struct {
	intents Intents
	at      time.Time
}

// StartController returns nil and no error where the config leaves the overlay off.
func StartController(o ControllerOptions) (*Controller, error) {
	if o.Config.Off || o.Agents.Listen == "" && o.Config.Listen == "" {
		return nil, nil
	}
	host, agentServerPort, _ := net.SplitHostPort(o.Agents.Listen)
	m, err := startMember(memberOptions{
		config: o.Config, host: host, port: config.DefaultControllerOverlayPort,
		dataDir: o.DataDir, identity: o.Identity, log: o.Logger,
	})
	if err != nil {
		return nil, err
	}
	c := &Controller{
		member: m, Seed: o.Config.Advertise, agentServerPort: agentServerPort, tokens: o.Tokens,
		published: map[string]publishedIntents{},
	}
	c.AgentServer, err = m.Listen(agentServerService)
	if err != nil {
		m.Close()
		return nil, err
	}
	if c.Seed == "" {
		_, port, _ := net.SplitHostPort(m.Addr())
		c.Seed = ":" + port
	}
	m.tasks.Go(func() { m.watchTrust(m.ExcludeRevoked) })
	return c, nil
}

// Share publishes the pools and intents that changed. Call it from one goroutine, about once a second.
func (c *Controller) Share(pools []Pool, intents Intents) {
	now := time.Now()
	var tokenDigests [][]byte
	for _, token := range c.tokens() {
		tokenDigests = append(tokenDigests, hashProof(computeTokenProof(token)))
	}
	publishRecord(c.member, overviewTopic, overview{
		Pools: pools, AgentServerPort: c.agentServerPort, TokenDigests: tokenDigests,
	})
	shards := map[string]Intents{}
	for topic := range c.published {
		shards[topic] = Intents{}
	}
	for agent, instances := range intents {
		topic := intentsTopic(agent)
		if shards[topic] == nil {
			shards[topic] = Intents{}
		}
		shards[topic][agent] = instances
	}
	publishShard := func(topic string) {
		c.published[topic] = publishedIntents{shards[topic], now}
		publishRecord(c.member, topic, shards[topic])
	}
	stalest := ""
	for topic, shard := range shards {
		switch old := c.published[topic]; {
		case !old.intents.equal(shard, equalIgnoringForecast):
			publishShard(topic)
		case !old.intents.equal(shard, sameForecast(now)) &&
			(stalest == "" || old.at.Before(c.published[stalest].at)):
			stalest = topic
		}
	}
	if stalest != "" && now.Sub(c.forecastPublishedAt) >= forecastPublishInterval {
		publishShard(stalest)
		c.forecastPublishedAt = now
	}
}

func (a Intents) equal(b Intents, same func(a, b Intent) bool) bool {
	return maps.EqualFunc(a, b, func(a, b map[string]Intent) bool { return maps.EqualFunc(a, b, same) })
}

func equalIgnoringForecast(a, b Intent) bool {
	a.Failure = b.Failure
	return a == b
}

// sameForecast ignores a change of less than 10% of the time to failure.
func sameForecast(now time.Time) func(a, b Intent) bool {
	return func(a, b Intent) bool {
		return a.Failure.At.Sub(b.Failure.At).Abs() <= max(b.Failure.At.Sub(now)/10, 0)
	}
}
