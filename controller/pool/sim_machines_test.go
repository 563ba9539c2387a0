package pool

import (
	"fmt"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

const (
	simMemoryLimit = 1000 << 20
	simMemoryFloor = 100 << 20
	// simHookTimeout is when an agent gives up on an evidence hook that hangs.
	simHookTimeout = time.Minute
)

// A service is the actual state of one instance. report is its agent's record, which lags behind.
type service struct {
	id     string
	agent  *simAgent
	report wire.Instance

	alive          bool
	readyAt        time.Duration
	unhealthyUntil time.Duration
	memory         float64
	// leak is in bytes a request.
	leak float64
	// command is being carried out, and takes effect at actAt. So does a restart after a crash.
	command *wire.Command
	actAt   time.Duration
}

func (s *service) isResponding(now time.Duration) bool { return s.alive && now >= s.readyAt }

// A simAgent keeps the contract that package wire states.
type simAgent struct {
	name     string
	services []*service
	session  int
	seq      uint64
	skew     time.Duration
	// An agent is down, frozen with its commands queued, or partitioned until these times.
	downUntil, frozenUntil, partitionedUntil time.Duration
	sampleAt                                 time.Duration
	changed                                  bool
}

func (w *simulation) startService(s *service) {
	w.pids++
	s.report.Run = fleet.RunID{PID: w.pids, Started: w.getAgentTime(s.agent).UnixMilli()}
	s.report.Phase, s.alive, s.readyAt, s.unhealthyUntil = wire.Running, true, w.now+w.boot, 0
	s.memory, s.agent.changed = simMemoryFloor, true
}

func (w *simulation) getAgentTime(a *simAgent) time.Time { return simEpoch.Add(w.now + a.skew) }

func (w *simulation) runAgent(a *simAgent) {
	if w.now < a.downUntil || w.now < a.frozenUntil {
		return
	}
	for _, command := range w.commands.due(w.now, a) {
		w.receiveCommand(a, command)
	}
	for _, s := range a.services {
		w.stepService(s)
	}
	sampling := w.now >= a.sampleAt
	if sampling {
		a.sampleAt = w.now + wire.ReportInterval
	}
	if sampling || a.changed {
		a.changed = false
		sendMessage(w, w.reports, a, w.buildReport(a, sampling))
	}
}

func (w *simulation) receiveCommand(a *simAgent, command wire.Command) {
	for _, s := range a.services {
		from := wire.Running
		if command.Action == wire.Start {
			from = wire.Stopped
		}
		if s.report.Name != command.Instance || s.report.Run != command.Run || s.report.Phase != from {
			continue
		}
		s.command, s.actAt, s.report.Phase, a.changed = &command, w.now+w.randomDuration(0, time.Second), wire.Busy, true
		if command.Evidence && w.faulty && w.random.IntN(10) == 0 {
			s.actAt = w.now + simHookTimeout
			w.count["hung hooks"]++
		}
	}
}

func (w *simulation) stepService(s *service) {
	switch {
	case s.command != nil && w.now >= s.actAt:
		if s.command.Action != wire.Start {
			w.checkEnding(s)
			w.killService(s)
			s.report.LastEnd = &wire.End{Run: s.report.Run, Ordered: true}
		}
		s.report.Phase, s.agent.changed = wire.Stopped, true
		if s.command.Action != wire.Stop {
			w.startService(s)
		}
		s.command = nil
	case s.report.Phase == wire.Running && !s.alive:
		s.report.Phase, s.report.LastEnd = wire.Exited, &wire.End{Run: s.report.Run, Detail: "killed"}
		s.actAt, s.agent.changed = w.now+time.Second, true
	case s.report.Phase == wire.Exited && w.now >= s.actAt:
		w.startService(s)
	}
}

func (w *simulation) killService(s *service) {
	if s.alive {
		s.alive = false
		w.balancer.dropRequests(s)
	}
}

func (w *simulation) buildReport(a *simAgent, sampling bool) wire.Report {
	a.seq++
	report := wire.Report{Session: fmt.Sprint(a.session), Seq: a.seq}
	for _, s := range a.services {
		inst := s.report
		if sampling && s.alive {
			inst.Sample = &fleet.Sample{Time: w.getAgentTime(a)}
			inst.Sample.Use[fleet.Memory] = fleet.Use{Used: fleet.Known(s.memory + w.random.Float64()*(2<<20)), Limit: fleet.Known(simMemoryLimit)}
		}
		report.Instances = append(report.Instances, inst)
	}
	return report
}

// A messageQueue holds the messages in transit, by agent.
type messageQueue[T wire.Command | wire.Report] map[*simAgent][]message[T]

type message[T wire.Command | wire.Report] struct {
	at   time.Duration
	body T
}

// sendMessage may drop, delay or duplicate a message.
func sendMessage[T wire.Command | wire.Report](w *simulation, way messageQueue[T], a *simAgent, body T) {
	if w.now < a.partitionedUntil {
		return
	}
	copies, latest := 1, time.Duration(0)
	if w.now < w.stormUntil {
		copies, latest = w.random.IntN(3), 4*time.Second
	}
	for range copies {
		way[a] = append(way[a], message[T]{w.now + w.randomDuration(0, latest), body})
	}
}

func (way messageQueue[T]) due(now time.Duration, a *simAgent) (bodies []T) {
	waiting := way[a][:0]
	for _, m := range way[a] {
		if m.at <= now {
			bodies = append(bodies, m.body)
		} else {
			waiting = append(waiting, m)
		}
	}
	way[a] = waiting
	return bodies
}
