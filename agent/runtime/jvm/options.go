package jvm

import (
	"math"
	"strconv"
	"strings"
)

// options are the JVM's flags that its counters do not show. A size is zero if it is not set.
type options struct {
	maxMetaspaceBytes, maxDirectBytes float64
	// reducesSignalUsage (-Xrs) means that SIGQUIT would end the process.
	reducesSignalUsage bool
	disablesExplicitGC bool
	usesShenandoah     bool
}

// parseOptions reads the counter java.rt.vmArgs, in which the last occurrence of a flag wins.
func parseOptions(arguments string) (o options) {
	for argument := range strings.FieldsSeq(arguments) {
		switch name, value, _ := strings.Cut(argument, "="); name {
		case "-XX:MaxMetaspaceSize":
			o.maxMetaspaceBytes = parseSize(value)
		case "-XX:MaxDirectMemorySize":
			o.maxDirectBytes = parseSize(value)
		case "-Xrs", "-XX:+ReduceSignalUsage":
			o.reducesSignalUsage = true
		case "-XX:+DisableExplicitGC", "-XX:-DisableExplicitGC":
			o.disablesExplicitGC = strings.HasPrefix(name, "-XX:+")
		case "-XX:+UseShenandoahGC":
			o.usesShenandoah = true
		}
	}
	return o
}

// parseSize reads a number of bytes with an optional suffix k, m, g or t. It returns 0 for anything else.
func parseSize(text string) float64 {
	digits := strings.TrimRight(text, "kKmMgGtT")
	number, err := strconv.ParseUint(digits, 10, 63)
	suffix := strings.ToLower(text[len(digits):])
	switch {
	case err != nil || len(suffix) > 1:
		return 0
	case suffix == "":
		return float64(number)
	}
	return math.Ldexp(float64(number), 10*(strings.Index("kmgt", suffix)+1))
}
