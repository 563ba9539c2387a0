package proc

import (
	"os"
	"strconv"
	"strings"
)

// ReadStrings returns the non-empty strings of file, which is "cmdline" or "environ", or nil if it
// cannot be read.
func ReadStrings(pid int, file string) []string {
	text, _ := os.ReadFile(Path(pid, file))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == 0 })
}

// ParseIntegers returns the fields of t that are integers.
func (t Text) ParseIntegers() (numbers []int) {
	for field := range strings.FieldsSeq(string(t)) {
		if number, err := strconv.Atoi(field); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}
