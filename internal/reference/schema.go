package reference

import (
	"cmp"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/invopop/jsonschema"

	"panacea/internal/config"
	"panacea/internal/fleet"
)

// Reflector returns a schema reflector that names fields by tag, json or yaml, and describes them by the
// Go comments in directories.
func Reflector(t *testing.T, tag string, directories ...string) *jsonschema.Reflector {
	t.Chdir(findModuleRoot(t))
	r := &jsonschema.Reflector{FieldNameTag: tag, Anonymous: true, Mapper: mapCustomType}
	for _, directory := range directories {
		if err := r.AddGoComments("panacea", directory); err != nil {
			t.Fatal(err)
		}
	}
	r.LookupComment = func(t reflect.Type, name string) string {
		comment := r.CommentMap[strings.TrimSuffix(t.PkgPath()+"."+t.Name()+"."+name, ".")]
		comment = strings.Join(strings.Fields(comment), " ")
		if name == "" {
			return comment
		}
		// A comment begins with its field's name, which users know by its key.
		field, _ := t.FieldByName(name)
		key, _, _ := strings.Cut(field.Tag.Get(tag), ",")
		if rest, named := strings.CutPrefix(comment, name); named && strings.IndexAny(rest, " ,") == 0 {
			return "`" + key + "`" + rest
		}
		return comment
	}
	typesByName := map[string]reflect.Type{}
	r.Namer = func(t reflect.Type) string {
		if first := typesByName[t.Name()]; first != nil && first != t {
			return path.Base(t.PkgPath()) + "." + t.Name()
		}
		if t.Kind() == reflect.Struct {
			typesByName[t.Name()] = t
		}
		return ""
	}
	return r
}

// mapCustomType returns the schema of a type that has a custom text encoding, or nil.
func mapCustomType(t reflect.Type) *jsonschema.Schema {
	anyOf := func(title string, a, b *jsonschema.Schema) *jsonschema.Schema {
		return &jsonschema.Schema{Title: title, AnyOf: []*jsonschema.Schema{a, b}}
	}
	switch t {
	case reflect.TypeFor[config.Duration]():
		return anyOf("duration",
			&jsonschema.Schema{Type: "string", Pattern: `^(([0-9.]+(ns|us|µs|ms|s|m|h|d|w))+|0)$`},
			&jsonschema.Schema{Const: 0})
	case reflect.TypeFor[config.Size]():
		return anyOf("size",
			&jsonschema.Schema{Type: "string", Pattern: `^[0-9.]+ *[A-Za-z]*$`},
			&jsonschema.Schema{Type: "integer", Minimum: "0"})
	case reflect.TypeFor[map[string]string](): // YAML gives numbers and booleans as text too
		scalar := &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "number"}, {Type: "boolean"}}}
		return &jsonschema.Schema{Type: "object", AdditionalProperties: scalar}
	case reflect.TypeFor[fleet.Reading]():
		return anyOf("number or null", &jsonschema.Schema{Type: "number"}, &jsonschema.Schema{Type: "null"})
	case reflect.TypeFor[fleet.Resource]():
		schema := &jsonschema.Schema{Type: "string"}
		for r := range fleet.Resources {
			schema.Enum = append(schema.Enum, r.String())
		}
		return schema
	}
	return nil
}

// Keys lists every key of a schema: a table for the top, and one for each mapping within.
func Keys(schema *jsonschema.Schema) string {
	k := keyLister{defs: schema.Definitions, listedAt: map[*jsonschema.Schema]string{}}
	top, _ := k.resolveMapping(schema)
	k.writeTable("", top)
	return k.String()
}

type keyLister struct {
	strings.Builder
	defs     jsonschema.Definitions
	listedAt map[*jsonschema.Schema]string
}

// resolveMapping follows references and list items to a schema with properties. kind describes s's type.
func (k *keyLister) resolveMapping(s *jsonschema.Schema) (mapping *jsonschema.Schema, kind string) {
	switch {
	case s.Ref != "":
		return k.resolveMapping(k.defs[path.Base(s.Ref)])
	case s.Items != nil:
		mapping, kind = k.resolveMapping(s.Items)
		return mapping, "list of " + kind + "s"
	case s.Properties != nil:
		return s, "mapping"
	}
	return nil, strings.Replace(cmp.Or(s.Title, s.Type), "object", "mapping", 1)
}

func (k *keyLister) writeTable(keyPath string, mapping *jsonschema.Schema) {
	if keyPath != "" {
		fmt.Fprintf(k, "\n## `%s`\n\n", keyPath)
	}
	if first, listed := k.listedAt[mapping]; listed {
		fmt.Fprintf(k, "The keys are those of `%s`.\n", first)
		return
	}
	k.listedAt[mapping] = keyPath
	k.WriteString("| key | value | |\n|---|---|---|\n")
	for key, property := range mapping.Properties.FromOldest() {
		_, kind := k.resolveMapping(property)
		if slices.Contains(mapping.Required, key) {
			kind += ", required"
		}
		fmt.Fprintf(k, "| `%s` | %s | %s |\n", key, kind, Cell(property.Description))
	}
	for key, property := range mapping.Properties.FromOldest() {
		if inner, kind := k.resolveMapping(property); inner != nil {
			if kind != "mapping" {
				key += "[]"
			}
			k.writeTable(strings.TrimPrefix(keyPath+"."+key, "."), inner)
		}
	}
}

// Cell escapes text for one cell of a Markdown table.
func Cell(text string) string {
	return strings.NewReplacer("|", `\|`, "<", "&lt;", "\n", " ").Replace(text)
}
