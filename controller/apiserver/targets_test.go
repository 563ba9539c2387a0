package apiserver

import (
	"fmt"
	"strings"
	"testing"

	"panacea/controller/pool"
	"panacea/internal/fleet"
	"panacea/rejuvenation"
)

func TestResolveRejuvenate_SelectsByTarget(t *testing.T) {
	h := newTestHandlers(t)
	poolOf := func(name string, states map[string]fleet.State) *pool.Pool {
		var instances []rejuvenation.Instance
		for id, state := range states {
			instances = append(instances, rejuvenation.Instance{ID: id, State: state})
		}
		return newTestPool(t, h, h.Store, name, instances...)
	}
	h.Pools.Replace(map[string]*pool.Pool{
		"shop":  poolOf("shop", map[string]fleet.State{"vm1/web": fleet.Active, "vm10/web": fleet.Stopped}),
		"cart":  poolOf("cart", map[string]fleet.State{"vm1/cart-1": fleet.Active}),
		"empty": poolOf("empty", nil),
	})
	for target, expected := range map[string]string{
		"shop":     "=[vm1/web];",
		"vm1":      "=[vm1/cart-1][vm1/web];",
		"vm10/web": "=[vm10/web];",
		"cart-1":   "=[vm1/cart-1];",
		"web":      "could mean 2 instances",
		"":         "there are 3 pools",
		"empty":    "has no instances yet",
		"vm":       "there is no pool, agent or instance",
	} {
		found, err := h.resolveRejuvenate(target)
		got := "="
		for _, s := range found {
			got += fmt.Sprint(s.ids)
		}
		got += fmt.Sprint(";", err)
		if !strings.Contains(got, expected) {
			t.Errorf("%q: got %s, expected %s", target, got, expected)
		}
	}
}
