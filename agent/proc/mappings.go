package proc

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"strconv"
)

// Mapping is one entry of /proc/PID/maps or smaps. Its slices are valid only during the visit.
type Mapping struct {
	Start, End uint64
	// Permissions are as the kernel prints them, such as "rw-p".
	Permissions []byte
	// Path is empty for an anonymous mapping that has no name.
	Path []byte
	// PrivateBytes are its anonymous and swapped pages, and ProportionalBytes its PSS. These and
	// DontFork are set only from smaps.
	PrivateBytes, ProportionalBytes float64
	DontFork                        bool
}

// IsAnonymous reports whether no file backs the mapping.
func (m *Mapping) IsAnonymous() bool { return len(m.Path) == 0 || m.Path[0] == '[' }

// VisitMappings calls visit for each entry of file, which is "maps" or "smaps". Reading smaps walks
// the page tables of the process.
func VisitMappings(pid int, file string, visit func(*Mapping)) error {
	text, err := os.Open(Path(pid, file))
	if err != nil {
		return err
	}
	defer text.Close()
	return parseMappings(text, visit)
}

func parseMappings(text io.Reader, visit func(*Mapping)) error {
	var current Mapping
	lines := bufio.NewScanner(text)
	for lines.Scan() {
		key, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		if bytes.HasSuffix(key, []byte(":")) {
			current.setAttribute(key, rest)
			continue
		}
		// The kernel lists a mapping again if it grows between two reads of the file.
		if start, _ := parseAddresses(key); current.End != 0 && start >= current.End {
			visit(&current)
		}
		current.setHeader(key, rest)
	}
	if current.End != 0 {
		visit(&current)
	}
	return lines.Err()
}

// setHeader resets m from a line of the form "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
func (m *Mapping) setHeader(addresses, rest []byte) {
	permissions, rest, _ := bytes.Cut(rest, []byte(" "))
	for range 3 {
		_, rest, _ = bytes.Cut(rest, []byte(" "))
	}
	*m = Mapping{
		Permissions: append(m.Permissions[:0], permissions...),
		Path:        append(m.Path[:0], bytes.TrimLeft(rest, " ")...),
	}
	m.Start, m.End = parseAddresses(addresses)
}

func parseAddresses(text []byte) (start, end uint64) {
	first, second, _ := bytes.Cut(text, []byte("-"))
	start, _ = strconv.ParseUint(string(first), 16, 64)
	end, _ = strconv.ParseUint(string(second), 16, 64)
	return start, end
}

func (m *Mapping) setAttribute(key []byte, value Text) {
	switch string(key) {
	case "Anonymous:", "Swap:":
		kibibytes, _ := value.Field(0)
		m.PrivateBytes += kibibytes * 1024
	case "Pss:":
		kibibytes, _ := value.Field(0)
		m.ProportionalBytes = kibibytes * 1024
	case "VmFlags:":
		m.DontFork = bytes.Contains(value, []byte(" dc"))
	}
}
