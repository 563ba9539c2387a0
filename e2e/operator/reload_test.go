//go:build e2e

package operator_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
)

func TestAgentReload_DrainsRemovedInstances(t *testing.T) {
	for name, c := range map[string]struct {
		count     int
		old, next string
		restart   bool
		expected  []string
	}{
		"fewer":            {3, "count: 3", "count: 1", false, []string{"vm/web-1"}},
		"fewer at a start": {3, "count: 3", "count: 1", true, []string{"vm/web-1"}},
		"renamed":          {2, "count: 2", "count: 2, name: shop", false, []string{"vm/shop-1", "vm/shop-2"}},
		"the only one":     {1, "count: 1", "count: 1, name: shop", false, []string{"vm/shop-1"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := startSite(t, siteOptions{count: c.count, pool: fmt.Sprint(", active: ", c.count)})
			traffic := s.startLoad()
			replaceInFile(s.h, "site-vm.yaml", c.old, c.next)
			if c.restart {
				s.agent.Stop()
				s.h.Restart(s.agent)
			} else {
				s.agent.Signal(syscall.SIGHUP)
			}
			s.h.WaitUntil(2*harness.DefaultTimeout, fmt.Sprint("only ", c.expected), func() bool {
				return slices.EqualFunc(s.Pool("").Instances, c.expected, func(i api.InstanceStatus, id string) bool {
					return i.ID == id && i.State == fleet.Active
				})
			})
			s.h.AssertNoFailedRequests(traffic)
			s.waitForEvent(fleet.EventDraining, "removed from the agent's config")
			if pool := s.Pool(""); pool.Crashes+pool.Rejuvenations > 0 {
				t.Errorf("%d crashes and %d rejuvenations were counted", pool.Crashes, pool.Rejuvenations)
			}
		})
	}
}
