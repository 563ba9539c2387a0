package config

import (
	"strings"
	"testing"
	"time"
)

const onePool = "site: main\npools:\n  - name: web\n    listen: :8080\n"

func TestParseConfig_ErrorsHaveLineAndFix(t *testing.T) {
	for text, expected := range map[string]string{
		"":                          "c.yaml: the file is empty",
		"site: [":                   "c.yaml: yaml: line 1",
		"pools: []":                 `c.yaml:1: site: "" is not a valid name`,
		"site: a\npools: web":       "c.yaml:2: pools: needs a list",
		"site: a\nsite: b":          ":2: mapping key \"site\" already defined",
		onePool + "---\nsite: b":    "c.yaml:5: a second document",
		onePool + "    standy: 1":   `c.yaml:5: pools[0]: unknown key "standy": did you mean "standby"?`,
		onePool + "    colour: red": `unknown key "colour": use one of `,
		onePool + "    slo: 250":    `c.yaml:5: pools[0].slo: "250" is not a duration: write it with a unit`,
		onePool + "    active: 1.5": `c.yaml:5: pools[0].active: "1.5" is not a whole number`,
		onePool + "    budget: -1":  "c.yaml:5: pools[0].budget: -1 is negative",
		onePool + "    mode: auto":  `c.yaml:5: pools[0].mode: "auto" is not allowed: use one of [automatic`,
		onePool + "  - {name: web, listen: ':1'}":           `c.yaml:5: pools[1].name: "web" is used twice`,
		onePool + "    triggers:\n      memory: 1,5GiB":     `c.yaml:6: pools[0].triggers.memory: "1,5GiB" is not a size`,
		onePool + "\tmode: approve":                         "c.yaml:5: YAML cannot be indented with tabs",
		onePool + "# caf\xe9":                               "c.yaml:5: this is not UTF-8",
		onePool + "    slo: */5":                            "quote any value",
		onePool + "    health: /up":                         "c.yaml:5: pools[0].health: needs `key: value` lines, with keys from failures, interval, path",
		onePool + "    hold_requests: 0s":                   "c.yaml:5: pools[0].hold_requests: cannot be zero",
		onePool + "    limits: {response_timeout: 0}":       "c.yaml:5: pools[0].limits.response_timeout: cannot be zero",
		onePool + "    triggers: {memory: 1500}":            "c.yaml:5: pools[0].triggers.memory: is only 1500 bytes",
		onePool + "data_dir: ~/panacea":                     "is not expanded",
		onePool + "    triggers: {schedule: daily}":         "c.yaml:5: pools[0].triggers.schedule: expected exactly 5 fields",
		onePool + "    triggers: {schedule: 'CRON_TZ=UTC'}": "the expression is missing",
		onePool + "    triggers: {schedule: '0 0 31 2 *'}":  "the schedule matches no date",
	} {
		if err := parseConfig("c.yaml", []byte(text), new(Controller)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q:\n got %v\nexpected %s", text, err, expected)
		}
	}
}

func TestParseConfig_AcceptsCommonVariations(t *testing.T) {
	text := "\ufeffsite: main\r\ndata_dir: data\r\npools:\r\n  - &base {name: a, listen: ':1', standby: 0, mode: Approve, slo: 250 ms, lead: 0s, triggers: {age: 1d12h, memory: 1.5 GiB}}\r\n" +
		"  - <<: *base\r\n    name: b\r\n    listen: ':2'\r\n    health:\r\n---\r\n"
	var c Controller
	if err := parseConfig("/etc/panacea/c.yaml", []byte(text), &c); err != nil {
		t.Fatal(err)
	}
	b := c.Pools[1]
	if c.DataDir != "/etc/panacea/data" || b.Name != "b" || b.Mode != "approve" ||
		b.SLO.Std() != 250*time.Millisecond || *b.Standby != 0 || *b.Budget != 1 ||
		b.Triggers.Age.Std() != 36*time.Hour || b.Triggers.Memory != 3<<29 {
		t.Errorf("got %+v", c)
	}
}

func TestChangedKeys(t *testing.T) {
	if actual := (Controller{Site: "a"}).ChangedKeys(Controller{Site: "a", DataDir: "b",
		API: API{Listen: ":1"}}); strings.Join(actual, " ") != "data_dir api" {
		t.Errorf("got %v", actual)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(onePool + "    triggers: {schedule: '0 4 * * *', memory: 1GiB}")
	f.Add("controller: a\ninstances: [&a {pool: p, port: 1, process: {command: [x]}}, {<<: [*a]}]")
	f.Add("pools: &a [{<<: *a, slo: x}]")
	f.Fuzz(func(t *testing.T, text string) {
		for _, into := range []section{new(Controller), new(Agent)} {
			if err := parseConfig("c.yaml", []byte(text), into); err != nil && !strings.HasPrefix(err.Error(), "c.yaml:") {
				t.Errorf("the error does not name the file: %v", err)
			}
		}
	})
}
