package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/common/model"
)

// Duration is a span of time that is not negative, such as 250ms, 1.5h or 7d.
type Duration time.Duration

// Std returns the duration as the standard library's type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// MarshalText writes the duration so that UnmarshalText reads it back.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.Std().String()), nil }

var spaceBeforeUnit = regexp.MustCompile(` (\pL)`)

// UnmarshalText parses Go's duration syntax, and Prometheus' for days and weeks.
func (d *Duration) UnmarshalText(text []byte) error {
	compact := spaceBeforeUnit.ReplaceAllString(string(text), "$1")
	parsed, err := time.ParseDuration(compact)
	if strings.ContainsAny(compact, "dw") {
		var long model.Duration
		long, err = model.ParseDuration(compact)
		parsed = time.Duration(long)
	}
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a duration: write it with a unit, such as 250ms, 30s, 2h or 7d", text)
	}
	*d = Duration(parsed)
	return nil
}

// Size is a number of bytes, such as 512MiB or 2GB.
type Size uint64

// MarshalText writes the exact number of bytes.
func (s Size) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(s), 10), nil }

// UnmarshalText reads a number with an optional unit.
func (s *Size) UnmarshalText(text []byte) error {
	// The library drops commas, which would read 1,5GiB as 15 GiB.
	bytes, err := humanize.ParseBytes(string(text))
	if err != nil || strings.Contains(string(text), ",") {
		return fmt.Errorf("%q is not a size: write it like 512MiB or 1.5GB", text)
	}
	*s = Size(bytes)
	return nil
}

// CheckMemory rejects a memory size below 1 MiB, which probably lacks its unit.
func (s Size) CheckMemory() error {
	if s > 0 && s < 1<<20 {
		return fmt.Errorf("is only %d bytes: give it a unit, such as 512MiB", s)
	}
	return nil
}
