//go:build bench

package scale

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"panacea/e2e/browser"
	"panacea/e2e/harness"
)

var dashboardInstanceCount = flag.Int("watched", 1000, "how many instances the dashboard shows")

const window = 10 * time.Second

// measureRenderTime returns the milliseconds from running action to the end of the first frame in which result
// is true.
func measureRenderTime(tab *browser.Tab, action, result string) float64 {
	return browser.Eval[float64](tab, fmt.Sprintf(`(async () => {
		const began = performance.now();
		%s;
		do await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted))); while (!(%s));
		return performance.now() - began;
	})()`, action, result))
}

func TestDashboard(t *testing.T) {
	h, n := harness.New(t), *dashboardInstanceCount
	site := h.StartController("large", fmt.Sprintf("pools: [{name: web, listen: %q, standby: %d}]", h.AllocateAddress(), n/50))
	startFleet(h, site, n)
	waitForAllAgents(h, site, n)
	tab := browser.Open(h)
	controllerLoad := func() float64 {
		before := h.ReadUsage(site.Controller.PID()).CPU
		time.Sleep(window)
		return 100 * (h.ReadUsage(site.Controller.PID()).CPU - before).Seconds() / window.Seconds()
	}
	t.Logf("%-24s %.1f%% of a core", "controller, unwatched", controllerLoad())

	address, _ := site.RunCtl("dashboard")
	tab.Navigate(strings.TrimSpace(address))
	measureRenderTime(tab, "", `document.querySelector('.instances')`)
	t.Logf("%-24s %.0f ms", "first view, cold", browser.Eval[float64](tab, "performance.now()"))
	t.Logf("%-24s %.0f ms", "open the pool",
		measureRenderTime(tab, `location.hash = '/pool?name=web'`, `document.querySelector('[type=search]')`))
	t.Logf("%-24s %.0f ms", "sort by name", measureRenderTime(tab, `document.querySelector('thead button').click()`,
		`document.querySelector('th:first-child[aria-sort]')`))

	browser.Eval[bool](tab, `window.draws = []; performance.clearResourceTimings();
		new PerformanceObserver((list) => draws.push(...list.getEntries().map((e) => e.duration))).observe({type: 'measure'}); true`)
	t.Logf("%-24s %.1f%% of a core", "controller, watched", controllerLoad())
	draws := slices.Sorted(slices.Values(browser.Eval[[]float64](tab, "draws")))
	t.Logf("%-24s %.1f ms, at worst %.1f ms, %d times in %v", "draw", draws[len(draws)/2], draws[len(draws)-1],
		len(draws), window)
	t.Logf("%-24s %.0f kB a second", "network", browser.Eval[float64](tab,
		`performance.getEntriesByType('resource').reduce((sum, e) => sum + e.transferSize, 0)`)/1e3/window.Seconds())

	t.Logf("%-24s %.0f ms", "find an instance", measureRenderTime(tab,
		`Object.assign(document.querySelector('[type=search]'), {value: 'vm-00042'}).dispatchEvent(new Event('input'))`,
		`document.querySelectorAll('.instances tbody tr').length === 1`))
	t.Logf("%-24s %.0f ms", "open the instance",
		measureRenderTime(tab, `document.querySelector('.instances a').click()`, `document.querySelector('.tall .plot')`))
	t.Logf("%-24s %.0f ms", "open the events",
		measureRenderTime(tab, `location.hash = '/events'`, `document.querySelectorAll('.events li').length === 100`))
	tab.CheckErrors()
	began := time.Now()
	if output, code := site.RunCtl("top"); code != 0 || strings.Count(output, "\nvm-") != n {
		t.Errorf("top gave %d: %.500s", code, output)
	}
	t.Logf("%-24s %v", "panaceactl top", time.Since(began).Round(time.Millisecond))
}
