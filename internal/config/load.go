// Package config reads and checks the YAML files of the agent and the controller.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// MaxFileSize is the largest config file that is read.
const MaxFileSize = 1 << 20

// A section is a part of a config. normalize fills in its defaults and records its validation errors.
type section interface{ normalize(at sourcePosition) }

func loadFile(path string, into section) error {
	text, err := readFile(path)
	if err != nil {
		return err
	}
	return parseConfig(path, text, into)
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read config: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("read config: %w", err)
	}
	if len(text) > MaxFileSize {
		return nil, fmt.Errorf("%s: larger than the config size limit of 1 MiB", path)
	}
	return text, nil
}

func parseConfig(path string, text []byte, into section) error {
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: the file is empty: `panaceactl init` writes a starter config", path)
	} else if err != nil {
		return explainSyntaxError(path, text, err)
	}
	if err := decoder.Decode(&second); err == nil && second.Content[0].ShortTag() != "!!null" {
		return fmt.Errorf("%s:%d: a second document would be ignored: remove the ---", path, second.Line)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return explainSyntaxError(path, text, err)
	}
	if err := checkStructure(&document); err != nil {
		return fmt.Errorf("%s:%w", path, err)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return fmt.Errorf("resolve config path: %w", err)
	}
	root := sourcePosition{
		file: &sourceFile{path: path, dir: dir, checked: map[typedNode]bool{}},
		node: document.Content[0], present: true,
	}
	t := reflect.TypeOf(into).Elem()
	root.file.problems = checkOverrides(os.Environ(), t)
	if root.node.Kind == yaml.MappingNode {
		applyOverrides(root.node, t, formatEnvPrefix(t))
	}
	checkSchema(root, t)
	if len(root.file.problems) == 0 {
		if err := document.Decode(into); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		into.normalize(root)
		checkExplicitZeros(root, reflect.ValueOf(into))
	}
	return errors.Join(root.file.problems...)
}

// explainSyntaxError adds the likely fix to err. The library's line number is that of the enclosing
// block, or missing.
func explainSyntaxError(path string, text []byte, err error) error {
	for i, line := range bytes.Split(text, []byte("\n")) {
		rest := bytes.TrimLeft(line, " ")
		if !utf8.Valid(line) {
			return fmt.Errorf("%s:%d: this is not UTF-8: save the file in that encoding", path, i+1)
		} else if bytes.HasPrefix(rest, []byte("\t")) {
			return fmt.Errorf("%s:%d: YAML cannot be indented with tabs: use spaces (%w)", path, i+1, err)
		}
	}
	return fmt.Errorf("%s: %w: from there on, check the indentation and the space after each colon, "+
		"and quote any value that begins with *, [ or {", path, err)
}
