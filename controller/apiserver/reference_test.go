package apiserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/invopop/jsonschema"

	"panacea/controller/api"
	"panacea/controller/metrics"
	"panacea/internal/reference"
)

func TestMetricsReference(t *testing.T) {
	page := reference.Heading("The controller's metrics") + "[Monitoring](../monitoring.md) says how to scrape them. The usual `go_` and `process_` " +
		"metrics are there too, and\nthe agent's are on [its page](../agent.md).\n\n| name | type | labels | |\n|---|---|---|---|\n"
	for _, f := range metrics.Families() {
		page += fmt.Sprintf("| `%s` | %s | %s | %s |\n", f.Name, f.Type, strings.Join(f.Labels, ", "), f.Help)
	}
	reference.AssertFileMatches(t, "metrics.md", page)
}

const apiIntro = `The API listens at ~api.listen~, and ~api.url~ in the controller's ~data_dir~ holds its address. Send the content of
~read-only.token~ or ~operator.token~, from the same folder, as a bearer token. A GET takes either, and its input is the
query. A POST needs the operator's, and its input is a JSON body of at most 64 KiB. An error is
~{"error": "..."}~ with a status of 400 or more. [openapi.json](openapi.json) describes every field.

    curl -H "Authorization: Bearer $(cat operator.token)" -d '{"target": "shop", "seconds": 3600}' http://127.0.0.1:7070/v1/hold

| call | input | |
|---|---|---|
`

type object = map[string]any

// TestAPIReference describes the routes that the controller really serves, from their real types.
func TestAPIReference(t *testing.T) {
	r := reference.Reflector(t, "json", "controller", "internal/fleet", "predictor")
	r.AllowAdditionalProperties = true // later releases add fields
	schemas := jsonschema.Definitions{}
	describe := func(of reflect.Type) (ref object, def *jsonschema.Schema) {
		schema := r.ReflectFromType(of)
		maps.Copy(schemas, schema.Definitions)
		return object{"$ref": schema.Ref}, schemas[strings.TrimPrefix(schema.Ref, "#/$defs/")]
	}
	asJSON := func(ref object) object { return object{"application/json": object{"schema": ref}} }
	refusal, _ := describe(reflect.TypeFor[api.Error]())
	page, paths := reference.Heading("The API")+strings.ReplaceAll(apiIntro, "~", "`"), map[string]object{}
	for _, route := range new(handlers).newRouter().Routes() {
		answer := object{"*/*": object{}}
		if route.Out != reflect.TypeFor[api.Download]() {
			out, _ := describe(route.Out)
			answer = asJSON(out)
		}
		operation := object{"summary": route.Summary, "responses": object{
			"200": object{"description": "Done", "content": answer}, "default": object{"description": "Refused", "content": asJSON(refusal)},
		}}
		in, fields := describe(route.In)
		names, parameters := []string{}, []object{}
		for name, field := range fields.Properties.FromOldest() {
			names = append(names, "`"+name+"`")
			parameters = append(parameters, object{"name": name, "in": "query", "required": slices.Contains(fields.Required, name), "schema": field})
		}
		if route.Method == http.MethodGet {
			operation["parameters"] = parameters
		} else {
			operation["requestBody"] = object{"content": asJSON(in)}
		}
		if paths[route.Path] == nil {
			paths[route.Path] = object{}
		}
		paths[route.Path][strings.ToLower(route.Method)] = operation
		page += fmt.Sprintf("| `%s %s` | %s | %s |\n", route.Method, route.Path, strings.Join(names, ", "), route.Summary)
	}
	document, err := json.Marshal(object{
		"openapi": "3.1.0", "info": object{"title": "Panacea", "version": "1"}, "paths": paths, "security": []object{{"token": []string{}}},
		"components": object{"schemas": schemas, "securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	reference.AssertJSONMatches(t, "openapi.json", json.RawMessage(bytes.ReplaceAll(document, []byte("#/$defs/"), []byte("#/components/schemas/"))))
	reference.AssertFileMatches(t, "api.md", page)
}
