package config

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"panacea/internal/fleet"
)

const maxProblems = 20

type sourceFile struct {
	path, dir string
	problems  []error
	// checked keeps aliases from being followed twice, or recursively.
	checked map[typedNode]bool
}

// A sourcePosition is a position in a config file. The position of an omitted key has the line of its
// nearest ancestor that is present.
type sourcePosition struct {
	file    *sourceFile
	path    string
	node    *yaml.Node
	present bool
}

func (p sourcePosition) child(path string, node *yaml.Node) sourcePosition {
	if node == nil {
		return sourcePosition{file: p.file, path: path, node: p.node}
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return sourcePosition{file: p.file, path: path, node: node, present: true}
}

func (p sourcePosition) key(name string) sourcePosition {
	path := name
	if p.path != "" {
		path = p.path + "." + name
	}
	if p.present && p.node.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(p.node.Content, 2) {
			if pair[0].Value == name {
				return p.child(path, pair[1])
			}
		}
	}
	return p.child(path, nil)
}

func (p sourcePosition) index(i int) sourcePosition {
	path := fmt.Sprintf("%s[%d]", p.path, i)
	if p.present && p.node.Kind == yaml.SequenceNode && i < len(p.node.Content) {
		return p.child(path, p.node.Content[i])
	}
	return p.child(path, nil)
}

// reject records a validation error at p. message should say what to write instead.
func (p sourcePosition) reject(message string) {
	if p.path != "" {
		message = p.path + ": " + message
	}
	origin := fmt.Sprintf("%s:%d", p.file.path, p.node.Line)
	if p.node.Line == 0 {
		origin = p.node.LineComment
	}
	if len(p.file.problems) < maxProblems {
		p.file.problems = append(p.file.problems, fmt.Errorf("%s: %s", origin, message))
	}
}

// resolvePath makes *path absolute, relative to the config file's directory.
func (p sourcePosition) resolvePath(path *string) {
	if strings.HasPrefix(*path, "~/") {
		p.reject(fmt.Sprintf("the ~ in %q is not expanded: write the whole path", *path))
	}
	if *path != "" && !filepath.IsAbs(*path) {
		*path = filepath.Join(p.file.dir, *path)
	}
}

func (p sourcePosition) checkName(name string) {
	if err := fleet.CheckName(name); err != nil {
		p.reject(err.Error())
	}
}

func (p sourcePosition) checkAddress(address string) {
	if err := CheckAddress(address); err != nil {
		p.reject(err.Error())
	}
}

// CheckAddress returns an error unless address is host:port. The host may be empty.
func CheckAddress(address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("%q is not an address: write host:port, such as 127.0.0.1:8080 or :8080", address)
	}
	return nil
}

func (p sourcePosition) checkMemory(size Size) {
	if err := size.CheckMemory(); err != nil {
		p.reject(err.Error())
	}
}

// normalizeEnum checks that *value is one of choices, ignoring case. The first choice is the default.
func normalizeEnum[T ~string](at sourcePosition, value *T, choices ...T) {
	if *value == "" {
		*value = choices[0]
	}
	i := slices.IndexFunc(choices, func(choice T) bool { return strings.EqualFold(string(choice), string(*value)) })
	if i >= 0 {
		*value = choices[i]
	} else {
		at.reject(fmt.Sprintf("%q is not allowed: use one of %v", *value, choices))
	}
}
