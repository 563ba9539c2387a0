package config

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

func formatEnvPrefix(t reflect.Type) string { return "PANACEA_" + strings.ToUpper(t.Name()) }

// listOverrideVariables returns the variables that applyOverrides reads for type t under the prefix
// name.
func listOverrideVariables(t reflect.Type, name string) (names []string) {
	switch t.Kind() {
	case reflect.Pointer:
		return listOverrideVariables(t.Elem(), name)
	case reflect.Slice, reflect.Map:
		return nil
	case reflect.Struct:
		fields := fieldsByKey(t)
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			names = append(names, listOverrideVariables(fields[key], name+"_"+strings.ToUpper(key))...)
		}
		return names
	default:
		return []string{name}
	}
}

// applyOverrides inserts the values of environment variables into mapping, as if the file had them. The
// controller's api.listen is PANACEA_CONTROLLER_API_LISTEN. Lists cannot be overridden.
func applyOverrides(mapping *yaml.Node, t reflect.Type, prefix string) (found bool) {
	fields := fieldsByKey(t)
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		field, variable := fields[key], prefix+"_"+strings.ToUpper(key)
		if field.Kind() == reflect.Pointer {
			field = field.Elem()
		}
		node := &yaml.Node{Kind: yaml.MappingNode, LineComment: variable + "_*"}
		pairs := slices.Collect(slices.Chunk(mapping.Content, 2))
		pairIndex := slices.IndexFunc(pairs, func(pair []*yaml.Node) bool { return pair[0].Value == key })
		switch value := os.Getenv(variable); {
		case field.Kind() == reflect.Struct:
			if pairIndex >= 0 && mapping.Content[2*pairIndex+1].ShortTag() != "!!null" {
				node = mapping.Content[2*pairIndex+1]
			}
			if node.Kind != yaml.MappingNode {
				continue
			}
			if overridden := applyOverrides(node, field, variable); !overridden {
				continue
			}
		case value == "" || field.Kind() == reflect.Slice || field.Kind() == reflect.Map:
			continue
		default:
			// Errors for a node with no line number cite its LineComment.
			node = &yaml.Node{Kind: yaml.ScalarNode, Value: value, LineComment: variable}
			if field.Kind() == reflect.String {
				node.Tag = "!!str"
			}
		}
		found = true
		if pairIndex >= 0 {
			mapping.Content[2*pairIndex+1] = node
		} else {
			mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, node)
		}
	}
	return found
}
