package config_test

import (
	"fmt"
	"testing"

	"panacea/internal/config"
	"panacea/internal/reference"
)

const configIntro = `The file is YAML, at most 1 MiB, and ` + "`/etc/panacea/%[1]s.yaml`" + ` unless ` + "`--config`" + ` names another.
` + "`panaceactl check FILE`" + ` names the line of each mistake, and an unknown key is one. [%[1]s.schema.json](%[1]s.schema.json)
lets an editor do much of that. A duration is written like 250ms, 2h or 7d, and a size like 512MiB or 2GB.
Relative paths start at the file's directory.

A key outside a list can be overridden by the environment: %[2]s.
A variable with that prefix that names no key is an error, and any other that resembles one of Panacea's gets a warning.
SIGHUP reloads %[3]s; if the new file is invalid, the old one stays in effect.

`

func TestReference(t *testing.T) {
	r := reference.Reflector(t, "yaml", "internal/config")
	controller, agent := r.Reflect(config.Controller{}), r.Reflect(config.Agent{})
	reference.AssertJSONMatches(t, "controller.schema.json", controller)
	reference.AssertJSONMatches(t, "agent.schema.json", agent)
	reference.AssertFileMatches(t, "controller.md", reference.Heading("The controller's config")+
		fmt.Sprintf(configIntro, "controller", "`api.listen` by `PANACEA_CONTROLLER_API_LISTEN`",
			"`pools` and `webhooks`")+reference.Keys(controller))
	reference.AssertFileMatches(t, "agent.md", reference.Heading("The agent's config")+
		fmt.Sprintf(configIntro, "agent", "`token` by `PANACEA_AGENT_TOKEN`", "`instances`")+reference.Keys(agent))
}
