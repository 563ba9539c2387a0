package config

import (
	"slices"
	"strings"
	"testing"
)

func TestOverrides_TakePrecedenceOverFile(t *testing.T) {
	t.Setenv("PANACEA_CONTROLLER_SITE", "007")
	t.Setenv("PANACEA_CONTROLLER_API_LISTEN", "127.0.0.1:1")
	t.Setenv("PANACEA_CONTROLLER_AGENTS_LISTEN", ":2")
	t.Setenv("PANACEA_AGENT_DATA_DIR", "/not/for/the/controller")
	var c Controller
	if err := parseConfig("c.yaml", []byte("site: paris\nagents: {listen: ':9'}\npools: []"), &c); err != nil {
		t.Fatal(err)
	}
	if c.Site != "007" || c.API.Listen != "127.0.0.1:1" || c.Agents.Listen != ":2" ||
		c.DataDir != DefaultControllerDir || c.Federation != nil {
		t.Errorf("got %+v", c)
	}
}

func TestOverrides_ErrorNamesVariable(t *testing.T) {
	t.Setenv("PANACEA_CONTROLLER_API_LISTEN", "nowhere")
	err := parseConfig("c.yaml", []byte("site: paris\npools: []"), new(Controller))
	if err == nil || !strings.HasPrefix(err.Error(), `PANACEA_CONTROLLER_API_LISTEN: api.listen: "nowhere" is not an address`) {
		t.Errorf("got %v", err)
	}
}

func TestOverrides_RejectUnknownVariable(t *testing.T) {
	for name, expected := range map[string]string{
		"PANACEA_CONTROLLER_API_LISTN":      "did you mean PANACEA_CONTROLLER_API_LISTEN?",
		"PANACEA_CONTROLLER_LISTEN":         "did you mean PANACEA_CONTROLLER_API_LISTEN or ",
		"PANACEA_CONTROLLER_LOG_LEVEL":      "did you mean PANACEA_LOG_LEVEL?",
		"PANACEA_CONTROLLER_POOLS_0_LISTEN": "a variable can set only a key that is outside every list",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "s3cret")
			err := parseConfig("c.yaml", []byte("site: paris\npools: []"), new(Controller))
			if err == nil || !strings.HasPrefix(err.Error(), name+": unknown variable: "+expected) ||
				strings.Contains(err.Error(), "s3cret") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestFindUnknownVariables_WarnsOnlyOfTypos(t *testing.T) {
	environ := strings.Fields(`PANACEA_API=a PANACEA_AGENT_TOKEN=a PANACEA_CONTROLLER_FEDERATION_JOIN=a PANACEA_LOGLEVEL=
		PANACEA_PID=1 PANACEA_INSTANCE=a PANACEA_EVIDENCE=a PANACEA_MARK=a PANACEA_HANDOVER=a PANACEA_IMAGE=a PANACEA_PORT=1 PANACEA_BIN=a
		PANACEA_CONTROLLER_SERVICE_HOST=a PANACEA_CONTROLLER_PORT=tcp://a:1 PANACEA_CONTROLLER_PORT_7400_TCP_ADDR=a
		PANACEA_DATADIR=a PANACEA_TOKEN=a PANACEA_AGNET_NAME=a`)
	expected := []string{
		"PANACEA_DATADIR is ignored: did you mean PANACEA_DATA_DIR?",
		"PANACEA_TOKEN is ignored: did you mean PANACEA_API_TOKEN or PANACEA_AGENT_TOKEN?",
		"PANACEA_AGNET_NAME is ignored: did you mean PANACEA_AGENT_NAME?",
	}
	if actual := FindUnknownVariables(environ); !slices.Equal(actual, expected) {
		t.Errorf("got %q", actual)
	}
	if problems := checkOverrides(environ, controllerType); problems != nil {
		t.Error(problems)
	}
}
