package controller

import (
	"context"
	"fmt"
	"time"

	"panacea/controller/pool"
	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/overlay/site"
)

// avoidLeads is how many leads before its forecast failure an instance's machine stops relaying.
const avoidLeads = 2

// startOverlay precedes startAgentServer, which gives agents the overlay's address. The overlay is optional, so a
// failure is fatal only if overlay.listen is set.
func (c *Controller) startOverlay() error {
	identity, err := c.authority.Identity()
	if err != nil {
		return err
	}
	c.overlay, err = site.StartController(site.ControllerOptions{
		Config: c.config.Overlay, Agents: c.config.Agents, DataDir: c.config.DataDir, Identity: identity,
		Tokens: c.keyring.Valid, Logger: c.log,
	})
	switch {
	case err != nil && c.config.Overlay.Listen != "":
		return fmt.Errorf("overlay.listen: %w", err)
	case err != nil:
		c.Warn("agents have only their direct path to the controller: " + err.Error())
	case c.overlay != nil:
		c.closers = append(c.closers, c.overlay.Close)
	}
	return nil
}

func (c *Controller) getOverlaySeed() string {
	if c.overlay == nil {
		return ""
	}
	return c.overlay.Seed
}

// serveOverlay accepts agents that connect through the overlay, and publishes the pools' state to it.
func (c *Controller) serveOverlay() error {
	if c.overlay == nil {
		return nil
	}
	go c.agentServer.Serve(c.overlay.AgentServer)
	c.runInBackground(func(ctx context.Context) {
		for ticks := time.Tick(wire.ReportInterval); ; {
			var pools []site.Pool
			intents := site.Intents{}
			for _, p := range c.pools.All() {
				pools = append(pools, summarizePool(p.Snapshot(), intents))
			}
			c.overlay.Share(pools, intents)
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
		}
	})
	return nil
}

// summarizePool returns the overlay's summary of s, and adds its instances to intents.
func summarizePool(s *pool.Snapshot, intents site.Intents) site.Pool {
	now, lead := time.Now(), s.Lead
	for i := range s.Instances {
		inst := &s.Instances[i]
		intent := site.Intent{Run: inst.RunState.Run, State: inst.State, Health: inst.Health}
		if soonest := inst.Forecast.Soonest(); inst.Measured && soonest.Predicted {
			intent.Failure = site.Failure{At: now.Add(soonest.Median), Earliest: now.Add(soonest.Lower), Cause: soonest.Cause}
			intent.Failing = soonest.Lower <= avoidLeads*lead
		}
		agent, name := fleet.SplitInstanceID(inst.ID)
		if intents[agent] == nil {
			intents[agent] = map[string]site.Intent{}
		}
		intents[agent][name] = intent
	}
	return site.Pool{
		Name: s.Name, Mode: s.Config.Mode, Listen: s.Config.Listen, Desired: s.DesiredCount,
		LeadSeconds: int(lead.Round(time.Second).Seconds()), Rejuvenations: s.Rejuvenations, Crashes: s.Crashes,
	}
}
