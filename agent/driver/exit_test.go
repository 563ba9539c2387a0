package driver

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"panacea/agent/proc"
	"panacea/internal/fleet"
)

func TestExit_Graceful(t *testing.T) {
	for exit, expected := range map[Exit]bool{
		{Known: true}:                       true,
		{Known: true, Signal: unix.SIGTERM}: true,
		{Known: true, Status: 143}:          true,
		{Known: true, Status: 1}:            false,
		{Known: true, Status: 137}:          false,
		{Known: true, Signal: unix.SIGABRT}: false,
		{Known: true, OutOfMemory: true}:    false,
		{}:                                  false,
	} {
		if exit.Graceful() != expected {
			t.Errorf("%s: graceful should be %t", exit, expected)
		}
	}
}

func TestExit_KillCause(t *testing.T) {
	for exit, expected := range map[Exit]fleet.KillCause{
		{}:                                  "",
		{Known: true, Status: 1}:            "",
		{Known: true, Signal: unix.SIGKILL}: fleet.KilledBySignal,
		{Known: true, Status: 137}:          fleet.KilledBySignal,
		{Known: true, Status: 137, OutOfMemory: true}: fleet.KilledByOOM,
	} {
		if actual := exit.Kill(); actual != expected {
			t.Errorf("%s: got %q, expected %q", exit, actual, expected)
		}
	}
}

// The properties are the output of systemd 257, with spaces in place of line breaks.
func TestParseUnitExit_DistinguishesDeployFromCrash(t *testing.T) {
	const clearedStatus = "ExecMainCode=0 ExecMainStatus=0 Id=shop.service "
	for name, c := range map[string]struct {
		properties string
		expected   Exit
	}{
		"systemctl restart":     {"MainPID=1642 Result=success NRestarts=0 " + clearedStatus + "UpheldBy= TriggeredBy=", Exit{StoppedExternally: true}},
		"systemctl stop":        {"MainPID=0 Result=success NRestarts=0 " + clearedStatus + "UpheldBy= TriggeredBy=", Exit{StoppedExternally: true}},
		"restarted by systemd":  {"MainPID=1687 Result=success NRestarts=1 " + clearedStatus + "UpheldBy= TriggeredBy=", Exit{}},
		"started by its socket": {"MainPID=1687 Result=success NRestarts=0 " + clearedStatus + "UpheldBy= TriggeredBy=shop.socket", Exit{}},
		"upheld by a target":    {"MainPID=1687 Result=success NRestarts=0 " + clearedStatus + "UpheldBy=shop.target TriggeredBy=", Exit{}},
		"killed":                {"MainPID=0 Result=signal NRestarts=0 ExecMainCode=2 ExecMainStatus=9", Exit{Known: true, Signal: unix.SIGKILL}},
		"out of memory":         {"MainPID=0 Result=oom-kill NRestarts=0 ExecMainCode=2 ExecMainStatus=9", Exit{Known: true, Signal: unix.SIGKILL, OutOfMemory: true}},
	} {
		actual := parseUnitExit(proc.Text(strings.ReplaceAll(c.properties, " ", "\n") + "\n"))
		if actual != c.expected || actual.Graceful() != c.expected.StoppedExternally {
			t.Errorf("%s: got %#v, expected %#v", name, actual, c.expected)
		}
	}
}
