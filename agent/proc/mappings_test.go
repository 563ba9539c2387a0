package proc

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// The first mapping grew while the file was read.
const smapsText = `f8000000-f8a00000 rw-p 00000000 00:00 0 
Anonymous:             4 kB
f8000000-f8b00000 rw-p 00000000 00:00 0 
Pss:                  12 kB
Anonymous:             8 kB
Swap:                  4 kB
VmFlags: rd wr mr mw me dc ac
7f0000000000-7f0000008000 rw-s 00000000 fe:00 77                         /tmp/hsperfdata_a b/1 (deleted)
Pss:                  32 kB
VmFlags: rd wr sh
`

func TestParseMappings(t *testing.T) {
	var actual []string
	err := parseMappings(strings.NewReader(smapsText), func(m *Mapping) {
		actual = append(actual, fmt.Sprintf("%x+%x %s %q %v %v %t", m.Start, m.End-m.Start, m.Permissions, m.Path,
			m.PrivateBytes, m.ProportionalBytes, m.DontFork))
	})
	expected := []string{`f8000000+b00000 rw-p "" 12288 12288 true`,
		`7f0000000000+8000 rw-s "/tmp/hsperfdata_a b/1 (deleted)" 0 32768 false`}
	if err != nil || !slices.Equal(actual, expected) {
		t.Errorf("got %q, %v", actual, err)
	}
}

func FuzzParseMappings(f *testing.F) {
	f.Add(smapsText)
	f.Fuzz(func(t *testing.T, text string) {
		visitCount := 0
		_ = parseMappings(strings.NewReader(text), func(*Mapping) { visitCount++ })
		if lineCount := strings.Count(text, "\n") + 1; visitCount > lineCount {
			t.Errorf("%d mappings from %d lines", visitCount, lineCount)
		}
	})
}
