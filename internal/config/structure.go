package config

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	// maxMappingKeys bounds the YAML library's check for duplicate keys, which compares all pairs.
	maxMappingKeys = 2000
	// maxExpandedBytes bounds a document with its aliases expanded, each node counting as its
	// text plus nodeBytes. A file of MaxFileSize without aliases is below it.
	maxExpandedBytes = 16 << 20
	nodeBytes        = 8
)

// checkStructure rejects, in linear time, the documents that would take longer to decode: those with
// duplicate keys, a huge mapping, or aliases that expand too far. Errors begin with a line number.
func checkStructure(document *yaml.Node) error {
	_, err := measureNode(document, map[*yaml.Node]int{})
	return err
}

// measureNode returns the expanded size of node. anchorSizes holds that of each anchor whose
// definition has ended, so an alias that is missing from it is recursive.
func measureNode(node *yaml.Node, anchorSizes map[*yaml.Node]int) (int, error) {
	if node.Kind == yaml.AliasNode {
		size, defined := anchorSizes[node.Alias]
		if !defined {
			return 0, fmt.Errorf("%d: the alias *%.80s is inside its own anchor: remove it", node.Line, node.Value)
		}
		return size, nil
	}
	if node.Kind == yaml.MappingNode {
		if err := checkUniqueKeys(node); err != nil {
			return 0, err
		}
	}
	size := nodeBytes + len(node.Value)
	for _, child := range node.Content {
		childSize, err := measureNode(child, anchorSizes)
		if err != nil {
			return 0, err
		}
		size += childSize
		if size > maxExpandedBytes {
			return 0, fmt.Errorf("%d: aliases expand the config to more than %d MiB: use fewer",
				child.Line, maxExpandedBytes>>20)
		}
	}
	if node.Anchor != "" {
		anchorSizes[node] = size
	}
	return size, nil
}

func checkUniqueKeys(mapping *yaml.Node) error {
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, line := pair[0], pair[0].Line
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		if key.Kind != yaml.ScalarNode {
			return fmt.Errorf("%d: a key must be a single value: quote any that begins with [ or {", line)
		}
		if first, repeated := lines[key.Value]; repeated {
			return fmt.Errorf("%d: mapping key %.80q already defined at line %d: keep one", line, key.Value, first)
		}
		lines[key.Value] = line
		if len(lines) > maxMappingKeys {
			return fmt.Errorf("%d: a mapping has more than %d keys", line, maxMappingKeys)
		}
	}
	return nil
}

// unmarshalChecked is yaml.Unmarshal after checkStructure.
func unmarshalChecked[T any](text []byte, into *T) error {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return err
	}
	if err := checkStructure(&document); err != nil {
		return err
	}
	return document.Decode(into)
}
