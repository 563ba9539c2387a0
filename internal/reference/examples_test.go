package reference

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/invopop/jsonschema"
	validator "github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"panacea/internal/config"
)

func readPages(t *testing.T, patterns ...string) map[string]string {
	t.Chdir(findModuleRoot(t))
	texts := map[string]string{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			texts[path] = string(text)
		}
	}
	return texts
}

// collectExamples returns every config in the manual and in deploy, keyed by file path.
func collectExamples(t *testing.T) map[string][]string {
	found := map[string][]string{}
	for path, text := range readPages(t, "deploy/compose/agent.yaml", "deploy/compose/controller.yaml") {
		found[path] = []string{text}
	}
	for path, text := range readPages(t, "*.md", "docs/*.md", "deploy/cloud-init/*") {
		for _, block := range regexp.MustCompile("(?s)(?:```yaml|\\.yaml <<'EOF'|content: \\|)\n(.*?)(?:```|EOF|runcmd)").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(block[1], "scrape_configs") {
				found[path] = append(found[path], block[1])
			}
		}
	}
	return found
}

// hasOnlyKeysOf reports whether every key in keys is a field of T.
func hasOnlyKeysOf[T any](keys map[string]any) bool {
	known := (&jsonschema.Reflector{FieldNameTag: "yaml", ExpandedStruct: true}).Reflect(new(T)).Properties
	return !slices.ContainsFunc(slices.Collect(maps.Keys(keys)), func(key string) bool { return known.Value(key) == nil })
}

// completeConfig adds the required keys that an excerpt omits, and returns whether it is an agent or
// controller config.
func completeConfig(keys map[string]any) (kind string, complete map[string]any) {
	// setDefault adds key, unless the excerpt has it or one of alternatives.
	setDefault := func(key string, value any, alternatives ...string) {
		if !slices.ContainsFunc(append(alternatives, key), func(k string) bool { return keys[k] != nil }) {
			keys[key] = value
		}
	}
	switch {
	case hasOnlyKeysOf[config.Controller](keys):
		setDefault("site", "example")
		setDefault("pools", []any{})
		if pools, _ := yaml.Marshal(keys["pools"]); bytes.Contains(pools, []byte("share:")) {
			setDefault("federation", map[string]any{})
		}
		return "controller", keys
	case hasOnlyKeysOf[config.Pool](keys):
		setDefault("name", "example")
		setDefault("listen", ":80", "haproxy")
		setDefault("slo", "1s")
		setDefault("active", 1, "scaling")
		return completeConfig(map[string]any{"pools": []any{keys}})
	case hasOnlyKeysOf[config.Instance](keys):
		setDefault("pool", "example")
		setDefault("port", 9000)
		setDefault("process", map[string]any{"command": []any{"example"}}, "systemd", "docker", "commands")
		return completeConfig(map[string]any{"instances": []any{keys}})
	}
	setDefault("name", "example")
	setDefault("instances", []any{map[string]any{"pool": "example", "port": 9000, "systemd": map[string]any{"unit": "example"}}})
	setDefault("controller", "example", "nats", "overlay")
	return "agent", keys
}

func TestExampleConfigs_LoadAndMatchSchema(t *testing.T) {
	count, installed := 0, t.TempDir()
	for _, program := range []string{"panacea-agent", "panacea-provider-libvirt", "panacea-provider-ec2"} {
		if err := os.WriteFile(filepath.Join(installed, program), nil, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", installed)
	for path, texts := range collectExamples(t) {
		for _, text := range texts {
			count++
			var keys map[string]any
			// The one file that an example reads at load is not on this machine.
			if err := yaml.Unmarshal([]byte(strings.Replace(text, "url_file: /etc/", "url: https://example/", 1)), &keys); err != nil {
				t.Errorf("%s: %v", path, err)
				continue
			}
			kind, keys := completeConfig(keys)
			file := filepath.Join(t.TempDir(), kind+".yaml")
			data, _ := yaml.Marshal(keys)
			if err := os.WriteFile(file, data, 0o600); err != nil {
				t.Fatal(err)
			}
			if _, err := config.Check(file); err != nil {
				t.Errorf("%s: %v\n%s", path, err, text)
			}
			schema := validator.NewCompiler().MustCompile("docs/reference/" + kind + ".schema.json")
			if err := schema.Validate(keys); err != nil {
				t.Errorf("%s: %v", path, err)
			}
			if keys["misspelt"] = 1; schema.Validate(keys) == nil {
				t.Errorf("%s: the schema takes an unknown key", path)
			}
		}
	}
	if count < 10 {
		t.Errorf("only %d examples were found", count)
	}
}

func TestDocLinks_Resolve(t *testing.T) {
	texts := readPages(t, "*.md", "docs/*.md", "docs/reference/*.md")
	notInAnchor := regexp.MustCompile(`[^\w -]`)
	for path, text := range texts {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`).FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			_, err := os.Stat(target)
			if err != nil || link[2] != "" && !slices.ContainsFunc(strings.Split(texts[target], "\n#")[1:], func(section string) bool {
				heading, _, _ := strings.Cut(strings.TrimLeft(section, "# "), "\n")
				return strings.ReplaceAll(strings.ToLower(notInAnchor.ReplaceAllString(heading, "")), " ", "-") == link[2]
			}) {
				t.Errorf("%s: %s is a broken link", path, link[0][1:])
			}
		}
	}
}
