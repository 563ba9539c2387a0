package config

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Check validates the config at path, detecting from its keys whether it is a controller's or an
// agent's, and returns a one-line summary.
func Check(path string) (string, error) {
	text, err := readFile(path)
	if err != nil {
		return "", err
	}
	var keys map[string]yaml.Node
	_ = unmarshalChecked(text, &keys) // parse reports any error below
	has := map[string]bool{}
	for key := range keys {
		has[strings.ToLower(key)] = true
	}
	if !has["site"] && !has["pools"] && (has["controller"] || has["instances"]) {
		var a Agent
		if err := parseConfig(path, text, &a); err != nil {
			return "", err
		}
		return fmt.Sprintf("agent %s, instances: %d", a.Name, len(a.ExpandInstances())), nil
	}
	var c Controller
	err = parseConfig(path, text, &c)
	return fmt.Sprintf("controller of site %s, pools: %d", c.Site, len(c.Pools)), err
}
