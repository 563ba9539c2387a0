package site

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

// The topics. Each holds JSON and changes only on a state change, so an idle site sends no records.
const (
	// An agent's []wire.Instance, without samples.
	instancesTopic = "instances"
	// The controller's overview.
	overviewTopic = "overview"
)

// intentsTopic returns the topic of the shard that holds agent's Intents. With a single topic, every change
// would send the whole site; with one per agent, topics of removed agents would accumulate.
func intentsTopic(agent string) string { return shardTopic(sha256.Sum256([]byte(agent))[0]) }

func shardTopic(shard byte) string { return fmt.Sprint("intents/", shard) }

type overview struct {
	Pools []Pool `json:"pools"`
	// AgentServerPort is where agents that know only a seed can connect to the controller directly.
	AgentServerPort string `json:"hub_port,omitempty"`
	// TokenDigests are the digests of the token proofs that authorize FetchState.
	TokenDigests [][]byte `json:"readers"`
}

// Pool is the controller's last published state of a pool.
type Pool struct {
	Name          string `json:"name"`
	Mode          string `json:"mode"`
	Listen        string `json:"listen,omitempty"`
	Desired       int    `json:"wanted"`
	LeadSeconds   int    `json:"lead_seconds"`
	Rejuvenations uint64 `json:"rejuvenations"`
	Crashes       uint64 `json:"crashes"`
}

// Intent is the controller's last published state of an instance.
type Intent struct {
	Run    fleet.RunID  `json:"run"`
	State  fleet.State  `json:"state"`
	Health fleet.Health `json:"health"`
	// Failing means that the predicted failure is imminent, and may affect the whole machine.
	Failing bool    `json:"failing,omitempty"`
	Failure Failure `json:"failure,omitzero"`
}

// Failure is a forecast in absolute times, so that it stays valid without updates.
type Failure struct {
	At       time.Time      `json:"at"`
	Earliest time.Time      `json:"earliest"`
	Cause    fleet.Resource `json:"cause"`
}

// Intents are keyed by agent name, and then by instance name.
type Intents map[string]map[string]Intent

// State is a site as one agent knows it.
type State struct {
	Site  string `json:"site"`
	Agent string `json:"agent"`
	// ControllerUp says whether the overlay reaches the controller.
	ControllerUp bool `json:"controller_up"`
	// ControllerLostSeconds is for how long it has not, as far as this agent knows.
	ControllerLostSeconds int                `json:"controller_lost_seconds,omitempty"`
	Pools                 []Pool             `json:"pools"`
	Intents               Intents            `json:"intents"`
	Agents                map[string]Summary `json:"agents"`
}

// Summary is an agent's last published state.
type Summary struct {
	Reachable bool            `json:"reachable"`
	Instances []wire.Instance `json:"instances"`
}

// decodeRecord returns the zero value for a record that is missing, or that this version cannot parse.
func decodeRecord[T any](data []byte) T {
	var value, none T
	if json.Unmarshal(data, &value) != nil {
		return none
	}
	return value
}

func publishRecord[T any](m *member, topic string, value T) {
	data, err := json.Marshal(value)
	if err == nil {
		err = m.Publish(topic, data)
	}
	if err != nil {
		m.log.Debug("cannot publish an overlay record", "topic", topic, "error", err)
	}
}

func (m *member) overview() overview {
	return decodeRecord[overview](m.Record(ControllerName, overviewTopic))
}

func (m *member) buildState() State {
	self := m.identity.Peer()
	s := State{
		Site: self.Site, Agent: memberName(self), Pools: m.overview().Pools,
		Intents: Intents{}, Agents: map[string]Summary{},
	}
	_, s.ControllerUp = m.Route(ControllerName)
	if since := m.UnreachableSince(ControllerName); !since.IsZero() {
		s.ControllerLostSeconds = int(time.Since(since).Seconds())
	}
	for shard := range 256 {
		maps.Copy(s.Intents, decodeRecord[Intents](m.Record(ControllerName, shardTopic(byte(shard)))))
	}
	for agent, data := range m.Records(instancesTopic) {
		if _, reachable := m.Route(agent); reachable || s.Intents[agent] != nil {
			s.Agents[agent] = Summary{Reachable: reachable, Instances: decodeRecord[[]wire.Instance](data)}
		}
	}
	return s
}
