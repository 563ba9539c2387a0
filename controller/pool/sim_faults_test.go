package pool

import (
	"time"
)

// simFaults each choose their own target and duration.
var simFaults = []struct {
	name   string
	strike func(*simulation)
}{
	{"service crashes", func(w *simulation) { w.killService(w.pickService()) }},
	{"sick services", func(w *simulation) {
		w.pickService().unhealthyUntil = w.now + w.randomDuration(time.Second, time.Minute)
	}},
	{"agent crashes", func(w *simulation) {
		a := w.pickService().agent
		a.downUntil, a.partitionedUntil = w.now+w.randomDuration(0, time.Minute), w.now
		a.partitionedUntil, a.session, a.seq, w.commands[a] = max(a.partitionedUntil, a.downUntil), a.session+1, 0, nil
	}},
	{"agent freezes", func(w *simulation) { w.pickService().agent.frozenUntil = w.now + w.randomDuration(0, time.Minute) }},
	{"partitions", func(w *simulation) {
		a := w.pickService().agent
		a.partitionedUntil = max(a.partitionedUntil, w.now+w.randomDuration(0, time.Minute))
	}},
	{"message storms", func(w *simulation) { w.stormUntil = w.now + w.randomDuration(0, time.Minute) }},
	{"agent clock jumps", func(w *simulation) { w.pickService().agent.skew += w.randomDuration(-time.Hour, time.Hour) }},
	{"controller crashes", func(w *simulation) { w.crashed = true }},
	{"controller crashes in a write", func(w *simulation) { w.crashInWrite = true }},
	{"controller freezes", func(w *simulation) { w.frozenUntil = w.now + w.randomDuration(0, 20*time.Second) }},
	{"full disks", func(w *simulation) { w.diskFullUntil = w.now + w.randomDuration(0, time.Minute) }},
	{"changes of demand", func(w *simulation) { w.demand = 1 + w.random.IntN(w.active) }},
	{"operators' restarts", func(w *simulation) {
		w.executeCommand(w.pickService().id, Rejuvenate)
	}},
	{"operators' drains", func(w *simulation) {
		id := w.pickService().id
		if w.cordoned[id] {
			w.release(id)
			return
		}
		w.cordoned[id] = w.executeCommand(id, Drain)
	}},
}

// simFaultInterval is the mean time between faults; most of them overlap with another.
const simFaultInterval = 15 * time.Second

func (w *simulation) injectFault() {
	if w.faulty && w.random.IntN(int(simFaultInterval/simTick)) == 0 {
		fault := simFaults[w.random.IntN(len(simFaults))]
		w.hadFaults = true
		w.count[fault.name]++
		w.logEvent("fault: %s", fault.name)
		fault.strike(w)
	}
}

// executeCommand reports whether the controller acknowledged the command.
func (w *simulation) executeCommand(id string, action Action) bool {
	if w.pool == nil || w.now < w.frozenUntil {
		return false
	}
	result, err := w.pool.executeCommand(Command{Action: action, InstanceIDs: []string{id}})
	return err == nil && len(result.Refusals) == 0 && !w.crashed
}

func (w *simulation) release(id string) {
	w.cordoned[id] = false
	w.executeCommand(id, Release)
}

func (w *simulation) pickService() *service {
	a := w.agents[w.random.IntN(len(w.agents))]
	return a.services[w.random.IntN(len(a.services))]
}

func (w *simulation) randomDuration(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64(most-least)+1))
}
