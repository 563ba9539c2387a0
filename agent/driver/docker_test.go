package driver

import (
	"syscall"
	"testing"
	"time"

	"panacea/internal/dockerapi"
)

func TestExitFromEvents(t *testing.T) {
	event := func(second int64, action, value string) dockerapi.Event {
		e := dockerapi.Event{Action: action, TimeNano: second * int64(time.Second)}
		e.Actor.Attributes = map[string]string{"signal": value, "exitCode": value}
		return e
	}
	for name, c := range map[string]struct {
		events   []dockerapi.Event
		expected Exit
	}{
		"running":             {[]dockerapi.Event{event(0, "start", "")}, Exit{}},
		"docker restart":      {[]dockerapi.Event{event(1, "kill", "15"), event(11, "kill", "9"), event(11, "die", "137"), event(12, "start", "")}, Exit{Known: true, Status: 137, StoppedExternally: true}},
		"docker kill":         {[]dockerapi.Event{event(1, "kill", "9"), event(1, "die", "137")}, Exit{Known: true, Status: 137}},
		"crash after reload":  {[]dockerapi.Event{event(1, "kill", "1"), event(9, "die", "1"), event(9, "start", ""), event(10, "kill", "15")}, Exit{Known: true, Status: 1}},
		"OOM kill":            {[]dockerapi.Event{event(1, "oom", ""), event(1, "die", "137"), event(2, "start", "")}, Exit{Known: true, Status: 137, OutOfMemory: true}},
		"OOM kill of a child": {[]dockerapi.Event{event(1, "oom", ""), event(2, "die", "143")}, Exit{Known: true, Status: 143}},
		"old OOM kill":        {[]dockerapi.Event{event(1, "oom", ""), event(60, "die", "137")}, Exit{Known: true, Status: 137}},
	} {
		if actual := exitFromEvents(c.events, syscall.SIGTERM); actual != c.expected {
			t.Errorf("%s: exit = %#v, expected %#v", name, actual, c.expected)
		}
	}
}
