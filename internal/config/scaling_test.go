package config

import (
	"strings"
	"testing"
	"time"
)

const scaledPool = onePool + "    slo: 200ms\n    scaling: "

func TestScaling_RequiresOnlyMax(t *testing.T) {
	var c Controller
	if err := parseConfig("c.yaml", []byte(scaledPool+"{max: 9, types: [{name: a, price: 2}]}"), &c); err != nil {
		t.Fatal(err)
	}
	if s := c.Pools[0].Scaling; s.Min != 1 || s.Policy != "predictive" || s.Interval.Std() != 15*time.Second ||
		s.Types[0] != (InstanceType{"a", 2, 2, 9}) {
		t.Errorf("got %+v", s)
	}
}

func TestScaling_ValidationErrors(t *testing.T) {
	for text, expected := range map[string]string{
		onePool + "    scaling: {max: 3}":                                                    "needs an objective",
		scaledPool + "{min: 2}":                                                              "scaling.max: write the maximum number of active instances, from min (2)",
		scaledPool + "{max: 3}\n    active: 4":                                               "active: is the initial instance count",
		scaledPool + "{max: 3, interval: 10ms}":                                              "from 1s to 5m",
		scaledPool + "{max: 3, staging: no-such.csv}":                                        "no such file",
		scaledPool + "{max: 3, types: [{name: a, price: .nan}]}":                             "types[0].price: write a number above zero",
		scaledPool + "{max: 3, types: [{name: a, price: 1}, {name: a, price: 1}]}":           "used twice",
		scaledPool + "{max: 3, types: [{name: a, price: 1}, {name: b, price: 1, size: 2}]}":  "for every type, or for none",
		scaledPool + "{min: 2, max: 3, types: [{name: a, price: 1, max: 1}]}":                "allow 1 instances in total",
		scaledPool + "{max: 3, classes: [{name: a, path: /, slo: 1s}, {name: b, path: /b}]}": "put the longer path first",
	} {
		if err := parseConfig("c.yaml", []byte(text), new(Controller)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q:\n got %v\nexpected %s", text, err, expected)
		}
	}
}
