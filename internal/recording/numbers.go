package recording

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"panacea/internal/fleet"
)

// maxMagnitude keeps sums of squares finite. It is above the 2^63 that means "no limit".
const maxMagnitude = 1e30

// notation is a file's decimal mark, or undecided where no cell shows it.
type notation byte

const (
	undecided    notation = 0
	decimalPoint notation = '.'
	decimalComma notation = ','
)

var (
	pointNumber = regexp.MustCompile(`^[-+]?(\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?([eE][-+]?\d+)?$`)
	commaNumber = regexp.MustCompile(`^[-+]?(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?([eE][-+]?\d+)?$`)

	homoglyphReplacer = strings.NewReplacer("\u00a0", " ", "\u202f", " ", "\u2009", " ", "\u2212", "-", "’", "'")
	fromPoint         = strings.NewReplacer(",", "", " ", "", "'", "")
	fromComma         = strings.NewReplacer(".", "", " ", "", "'", "", ",", ".")

	unknownWords = []string{
		"", "-", "na", "n/a", "nan", "null", "none", "undefined", "max", "unlimited", "inf", "+inf", "-inf", "infinity",
		"-infinity",
		"#n/a", "#div/0!", "#value!", "#num!", "#ref!",
	}

	errNotNumber = errors.New("is not a number")
)

// detectNotation finds the first time or measurement that is valid with only one decimal mark.
func (t *table) detectNotation() notation {
	found := undecided
	columns := []int{t.findColumn(timeColumn)}
	for _, m := range measures {
		if i := t.findColumn(m.name); i >= 0 {
			columns = append(columns, i)
		}
	}
	// Errors are left for the pass that reads the values.
	_ = t.forEachRow(func(_ int, cells []string) error {
		for _, i := range columns {
			if !strings.ContainsAny(cells[i], ".,") || strings.Contains(cells[i], ":") {
				continue
			}
			digits, _ := splitUnit(cells[i])
			if point, comma := pointNumber.MatchString(digits), commaNumber.MatchString(digits); point != comma {
				found = decimalComma
				if point {
					found = decimalPoint
				}
				return errStopIteration
			}
		}
		return nil
	})
	if found == undecided && t.separator == ',' {
		return decimalPoint
	}
	return found
}

func splitUnit(cell string) (digits, unit string) {
	cell = homoglyphReplacer.Replace(cell)
	digits = strings.TrimRightFunc(cell, func(r rune) bool { return !unicode.IsDigit(r) })
	return digits, strings.ToLower(strings.TrimSpace(cell[len(digits):]))
}

// parse reads a cell. Its errors continue a sentence that begins with the cell.
func (n notation) parse(cell string, allowed units) (fleet.Reading, error) {
	if cell == "" {
		return fleet.Reading{}, nil
	}
	if n == decimalPoint || !strings.Contains(cell, ".") {
		if value, err := strconv.ParseFloat(cell, 64); err == nil && math.Abs(value) <= maxMagnitude {
			return fleet.Known(value), nil
		}
	}
	if slices.Contains(unknownWords, strings.ToLower(cell)) {
		return fleet.Reading{}, nil
	}
	digits, unit := splitUnit(cell)
	factor, ok := allowed[unit]
	if unit == "" {
		factor, ok = 1, true
	}
	switch {
	case !ok || digits == "":
		return fleet.Reading{}, errNotNumber
	case n == undecided && strings.ContainsAny(digits, ".,") && pointNumber.MatchString(digits) && commaNumber.MatchString(digits):
		return fleet.Reading{}, errors.New("could have a decimal mark or a thousands separator: " +
			"save the file with commas between cells and plain numbers")
	case n != decimalComma && pointNumber.MatchString(digits):
		digits = fromPoint.Replace(digits)
	case n != decimalPoint && commaNumber.MatchString(digits):
		digits = fromComma.Replace(digits)
	case pointNumber.MatchString(digits) || commaNumber.MatchString(digits):
		return fleet.Reading{}, fmt.Errorf("does not use %q as its decimal mark, as earlier numbers do", rune(n))
	default:
		return fleet.Reading{}, errNotNumber
	}
	value, err := strconv.ParseFloat(digits, 64)
	if err != nil || math.Abs(value*factor) > maxMagnitude {
		return fleet.Reading{}, errors.New("is out of range")
	}
	return fleet.Known(value * factor), nil
}
