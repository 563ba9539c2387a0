package config

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

type typedNode struct {
	node   *yaml.Node
	goType reflect.Type
}

// checkSchema rejects unknown keys and values that do not fit type t, each with its line and a fix.
func checkSchema(at sourcePosition, t reflect.Type) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if at.file.checked[typedNode{at.node, t}] || len(at.file.problems) >= maxProblems {
		return
	}
	at.file.checked[typedNode{at.node, t}] = true
	isText := reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
	switch {
	case at.node.ShortTag() == "!!null":
	case isText || t.Kind() != reflect.Struct && t.Kind() != reflect.Slice && t.Kind() != reflect.Map:
		checkScalar(at, t)
	case t.Kind() == reflect.Slice && at.node.Kind != yaml.SequenceNode:
		at.reject("needs a list, such as [a, b]")
	case t.Kind() == reflect.Slice:
		for i := range at.node.Content {
			checkSchema(at.index(i), t.Elem())
		}
	case at.node.Kind != yaml.MappingNode && t.Kind() == reflect.Struct:
		keys := slices.Sorted(maps.Keys(fieldsByKey(t)))
		at.reject("needs `key: value` lines, with keys from " + strings.Join(keys, ", "))
	case at.node.Kind != yaml.MappingNode:
		at.reject("needs `key: value` lines")
	default:
		checkKeys(at, t)
	}
}

func checkScalar(at sourcePosition, t reflect.Type) {
	if at.node.Kind != yaml.ScalarNode {
		at.reject("needs a single value")
		return
	}
	err := at.node.Decode(reflect.New(t).Interface())
	isInt := t.Kind() == reflect.Int
	switch {
	case err == nil && (!isInt || at.node.ShortTag() != "!!float"):
	case isInt:
		at.reject(fmt.Sprintf("%q is not a whole number", at.node.Value))
	case !errors.As(err, new(*yaml.TypeError)):
		at.reject(err.Error())
	case t.Kind() == reflect.Bool:
		at.reject(fmt.Sprintf("%q is neither true nor false", at.node.Value))
	default:
		at.reject(fmt.Sprintf("%q is not a number", at.node.Value))
	}
}

func checkKeys(at sourcePosition, t reflect.Type) {
	var fields map[string]reflect.Type
	if t.Kind() == reflect.Struct {
		fields = fieldsByKey(t)
	}
	for pair := range slices.Chunk(at.node.Content, 2) {
		name := pair[0].Value
		value := at.child(strings.TrimPrefix(at.path+"."+name, "."), pair[1])
		if name == "<<" {
			checkMerge(at.child(at.path, pair[1]), t)
			continue
		}
		if t.Kind() == reflect.Map {
			checkSchema(value, t.Elem())
			continue
		}
		if field, ok := fields[name]; ok {
			checkSchema(value, field)
		} else if len(at.file.problems) < maxProblems {
			suggestion := suggestKey(name, slices.Sorted(maps.Keys(fields)))
			at.child(at.path, pair[0]).reject(fmt.Sprintf("unknown key %.80q: %s", name, suggestion))
		}
	}
}

func checkMerge(at sourcePosition, t reflect.Type) {
	if at.node.Kind == yaml.SequenceNode {
		t = reflect.SliceOf(t)
	}
	checkSchema(at, t)
}

func fieldsByKey(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for field := range t.Fields() {
		switch name, options, _ := strings.Cut(field.Tag.Get("yaml"), ","); {
		case options == "inline":
			maps.Copy(fields, fieldsByKey(field.Type))
		case name != "" && name != "-":
			fields[name] = field.Type
		}
	}
	return fields
}

// typoDistance is the maximum edit distance at which a name counts as a typo.
const typoDistance = 2

func suggestKey(name string, known []string) string {
	distance := func(key string) int { return levenshtein.ComputeDistance(strings.ToLower(name), key) }
	nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= typoDistance {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "use one of " + strings.Join(known, ", ")
}

// checkExplicitZeros rejects an explicit zero that a default has replaced, since it was meant as "none"
// or "unlimited".
func checkExplicitZeros(at sourcePosition, v reflect.Value) {
	v = reflect.Indirect(v)
	switch {
	case !at.present || !v.IsValid() || at.node.ShortTag() == "!!null":
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			if name, options, _ := strings.Cut(field.Tag.Get("yaml"), ","); options == "inline" {
				checkExplicitZeros(at, value)
			} else if name != "" {
				checkExplicitZeros(at.key(name), value)
			}
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			checkExplicitZeros(at.index(i), v.Index(i))
		}
	case (v.CanInt() || v.CanUint() || v.CanFloat()) && !v.IsZero():
		written := reflect.New(v.Type())
		err := at.node.Decode(written.Interface())
		if err == nil && written.Elem().IsZero() {
			at.reject("cannot be zero: write a positive value, or omit it for the default")
		}
	}
}
