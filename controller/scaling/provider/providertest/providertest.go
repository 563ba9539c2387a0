// Package providertest is the conformance suite for providers.
package providertest

import (
	"context"
	"crypto/rand"
	"maps"
	"strings"
	"testing"
	"time"

	"panacea/controller/scaling/provider"
)

// Subject is the provider under test, with functions that access its backend directly.
type Subject struct {
	provider.Provider
	// Broken has the same machines, but fails to complete Create.
	Broken provider.Provider
	// Foreign creates a machine that has no owner tag, and removes it when the test ends.
	Foreign func(name string)
	// Stop halts a machine.
	Stop func(name string)
	// Exists reports whether any part of a machine exists.
	Exists func(name string) bool
	// AgentConfig returns the agent config that a machine received.
	AgentConfig func(name string) string
}

type suite struct {
	*testing.T
	Subject
	owner string
}

// Run checks the contract of provider.Provider.
func Run(t *testing.T, subject Subject) {
	for name, test := range map[string]func(suite){
		"lifecycle":         suite.testLifecycle,
		"owner isolation":   suite.testOwnerIsolation,
		"failed creation":   suite.testFailedCreation,
		"canceled creation": suite.testCanceledCreation,
	} {
		t.Run(name, func(t *testing.T) { test(newSuite(t, subject)) })
	}
}

func newSuite(t *testing.T, subject Subject) suite {
	s := suite{t, subject, "test-" + strings.ToLower(rand.Text()[:8])}
	t.Cleanup(func() {
		machines, _ := s.List(context.Background(), s.owner)
		for _, m := range machines {
			s.requireNoError(s.Destroy(context.Background(), s.owner, m.Name))
		}
	})
	return s
}

func (s suite) requireNoError(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// newOrder returns an Order whose config is corrupted by any missing shell, XML or template escaping.
func (s suite) newOrder(suffix string) provider.Order {
	name := s.owner + "-" + suffix
	return provider.Order{Owner: s.owner, Name: name, AgentConfig: "name: " + name + `
controller: 127.0.0.1
instances: [{pool: web, port: 80, on_demand: true, process: {command: [none]}}]
# <&> 'é" $(PORT) %s
`}
}

// assertListed checks the result of List. expected maps each name to its Down field.
func (s suite) assertListed(expected map[string]bool) {
	s.Helper()
	machines, err := s.List(s.Context(), s.owner)
	s.requireNoError(err)
	actual := map[string]bool{}
	for _, m := range machines {
		actual[m.Name] = m.Down
	}
	if len(actual) != len(machines) || !maps.Equal(actual, expected) {
		s.Fatalf("listed %v, expected %v", machines, expected)
	}
}

func (s suite) destroyAndVerify(name string) {
	s.Helper()
	s.requireNoError(s.Destroy(s.Context(), s.owner, name))
	if s.Exists(name) {
		s.Fatalf("%s still exists after Destroy", name)
	}
}

func (s suite) testLifecycle() {
	s.assertListed(nil)
	// One name begins with the other, for filters that match by prefix.
	a, b := s.newOrder("a"), s.newOrder("ab")
	s.requireNoError(s.Create(s.Context(), a))
	s.requireNoError(s.Create(s.Context(), b))
	s.assertListed(map[string]bool{a.Name: false, b.Name: false})
	if actual := s.AgentConfig(a.Name); actual != a.AgentConfig {
		s.Errorf("the machine was given %q, expected %q", actual, a.AgentConfig)
	}
	s.destroyAndVerify(a.Name)
	s.destroyAndVerify(a.Name)
	s.assertListed(map[string]bool{b.Name: false})
	s.Stop(b.Name)
	s.assertListed(map[string]bool{b.Name: true})
	s.destroyAndVerify(b.Name)
	s.assertListed(nil)
}

func (s suite) testOwnerIsolation() {
	otherOwner := newSuite(s.T, s.Subject)
	otherOrder, untagged := otherOwner.newOrder("a"), s.newOrder("a")
	s.requireNoError(s.Create(s.Context(), otherOrder))
	s.Foreign(untagged.Name)
	s.assertListed(nil)
	_ = s.Create(s.Context(), untagged) // it may reject the name, or create a second machine with it
	for _, name := range []string{otherOrder.Name, untagged.Name} {
		s.requireNoError(s.Destroy(s.Context(), s.owner, name))
		if !s.Exists(name) {
			s.Errorf("%s was destroyed", name)
		}
	}
	s.assertListed(nil)
	otherOwner.assertListed(map[string]bool{otherOrder.Name: false})
}

func (s suite) testFailedCreation() {
	order := s.newOrder("a")
	err := s.Broken.Create(s.Context(), order)
	if err == nil {
		s.Fatal("Broken.Create succeeded, expected an error")
	}
	s.Log(err)
	if s.Exists(order.Name) {
		s.assertListed(map[string]bool{order.Name: true})
	}
	s.requireNoError(s.Broken.Destroy(s.Context(), s.owner, order.Name))
	if s.Exists(order.Name) {
		s.Error("the machine still exists after Destroy")
	}
}

// testCanceledCreation cancels Create after increasing timeouts. List must eventually include whatever
// each call created.
func (s suite) testCanceledCreation() {
	var names []string
	for timeout, finished := time.Millisecond, false; !finished; timeout *= 3 {
		if timeout > 5*time.Minute {
			s.Fatal("no creation finishes")
		}
		order := s.newOrder(strings.ToLower(rand.Text()[:8]))
		ctx, cancel := context.WithTimeout(s.Context(), timeout)
		finished, names = s.Create(ctx, order) == nil, append(names, order.Name)
		cancel()
	}
	for deadline := time.Now().Add(time.Minute); len(names) > 0; time.Sleep(100 * time.Millisecond) {
		machines, err := s.List(s.Context(), s.owner)
		s.requireNoError(err)
		for _, m := range machines {
			err = s.Destroy(s.Context(), s.owner, m.Name)
		}
		for len(names) > 0 && !s.Exists(names[0]) {
			names = names[1:]
		}
		if len(names) > 0 && time.Now().After(deadline) {
			s.Fatalf("%v are left (%v)", names, err)
		}
	}
}
