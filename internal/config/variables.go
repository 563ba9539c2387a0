package config

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

var (
	// flagVariables set the flags of the daemons and of panaceactl.
	flagVariables = []string{
		"PANACEA_CONFIG", "PANACEA_LOG_LEVEL", "PANACEA_LOG_FORMAT",
		"PANACEA_API", "PANACEA_API_TOKEN", "PANACEA_CA_FILE", "PANACEA_DATA_DIR",
	}
	// injectedVariablePattern matches the variables that Panacea sets for its own children, and that
	// Kubernetes sets for a service that is named after a daemon.
	injectedVariablePattern = regexp.MustCompile(`^PANACEA_(INSTANCE|PID|EVIDENCE|MARK|HANDOVER)=` +
		`|^\w+(_SERVICE_(HOST|PORT)|_PORT_\d+_|_PORT=(tcp|udp)://)`)

	controllerType, agentType = reflect.TypeFor[Controller](), reflect.TypeFor[Agent]()
)

func listKnownVariables() []string {
	return slices.Concat(flagVariables,
		listOverrideVariables(controllerType, formatEnvPrefix(controllerType)),
		listOverrideVariables(agentType, formatEnvPrefix(agentType)))
}

// listUnknownVariables returns the names in environ that have prefix and a value, and that nothing
// reads.
func listUnknownVariables(environ []string, prefix string) (names []string) {
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, prefix+"_") && value != "" && !injectedVariablePattern.MatchString(variable) &&
			!slices.Contains(listKnownVariables(), name) {
			names = append(names, name)
		}
	}
	return names
}

// checkOverrides rejects each variable that has the prefix of config type t, but names none of its keys.
func checkOverrides(environ []string, t reflect.Type) (problems []error) {
	for _, name := range listUnknownVariables(environ, formatEnvPrefix(t)) {
		fix := "a variable can set only a key that is outside every list, and holds a single value"
		problems = append(problems, fmt.Errorf("%.80s: unknown variable: %s", name, cmp.Or(suggestVariable(name), fix)))
	}
	return problems
}

// FindUnknownVariables returns a warning for each other variable that looks like a typo of a known one.
// These are not errors, since the environment is shared with the services and the user.
func FindUnknownVariables(environ []string) (warnings []string) {
	for _, name := range listUnknownVariables(environ, "PANACEA") {
		isOverride := strings.HasPrefix(name, formatEnvPrefix(controllerType)+"_") ||
			strings.HasPrefix(name, formatEnvPrefix(agentType)+"_")
		if suggestion := suggestVariable(name); suggestion != "" && !isOverride {
			warnings = append(warnings, fmt.Sprintf("%.80s is ignored: %s", name, suggestion))
		}
	}
	return warnings
}

// suggestVariable suggests the known names within typoDistance of name, or else those that differ by one
// word.
func suggestVariable(name string) string {
	name = strings.ToUpper(name)
	distance := func(known string) int { return levenshtein.ComputeDistance(name, known) }
	near := slices.DeleteFunc(listKnownVariables(), func(known string) bool { return distance(known) > typoDistance })
	if len(near) == 0 {
		near = slices.DeleteFunc(listKnownVariables(), func(known string) bool {
			return !hasOneExtraWord(name, known) && !hasOneExtraWord(known, name)
		})
	}
	if len(near) == 0 {
		return ""
	}
	slices.SortStableFunc(near, func(a, b string) int { return distance(a) - distance(b) })
	return "did you mean " + strings.Join(near[:min(len(near), 3)], " or ") + "?"
}

func hasOneExtraWord(longer, shorter string) bool {
	words := strings.Split(longer, "_")
	for i := range words {
		if strings.Join(slices.Concat(words[:i], words[i+1:]), "_") == shorter {
			return true
		}
	}
	return false
}
