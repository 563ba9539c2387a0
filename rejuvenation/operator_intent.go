package rejuvenation

import (
	"fmt"

	"panacea/internal/fleet"
)

// OperatorIntent is what an operator has set on an instance. It follows the instance to a new name or pool.
type OperatorIntent struct {
	Drain Operation
	Hold  Hold
}

// OperatorIntent returns the instance's drain and hold; the zero value if it has neither.
func (i *Instance) OperatorIntent() OperatorIntent {
	intent := OperatorIntent{Hold: i.Hold}
	if i.isCordoned() {
		intent.Drain = i.Operation
		intent.Drain.Successor = ""
	}
	return intent
}

func (p *Pool) inheritIntent(inst *Instance) {
	if intent := inst.view.Inherited; intent != (OperatorIntent{}) {
		inst.Operation, inst.Hold = intent.Drain, intent.Hold
		p.emitEvent(inst, fleet.EventOperator, fmt.Sprintf("inherited the drain or hold of %s in pool %s",
			inst.view.Previous.Name, inst.view.Previous.Pool))
	}
}
