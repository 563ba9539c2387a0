//go:build e2e

// Package dashboard_test uses the dashboard in headless Chromium, against real sites.
package dashboard_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"panacea/controller/api"
	"panacea/e2e/browser"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

// A fixture is a browser tab on the site paris, whose pool shop leaks and whose pool search is scaled and
// shared with oslo.
type fixture struct {
	*browser.Tab
	h    *harness.Harness
	site *harness.Site
}

func startSites(h *harness.Harness) *harness.Site {
	shop, search, serve := h.AllocateAddress(), h.AllocateAddress(), h.Bin("panacea-lab")
	const shared = "{name: search, listen: %q, standby: 0, slo: 10s, share: {send_to: [paris, oslo]}%s}"
	// With this lead a rejuvenation is due as soon as it is forecast, and the real limit is far off.
	paris, address := h.StartFederatedSite("paris",
		fmt.Sprintf("pools: [{name: shop, listen: %q, mode: approve, lead: 1h}, "+shared+"]",
			shop, search, ", mode: observe, scaling: {max: 3, interval: 1s}"))
	oslo := paris.InviteSite(address, "oslo", fmt.Sprintf("pools: ["+shared+"]", h.AllocateAddress(), ""))
	formatSearchInstance := func() string {
		return fmt.Sprintf("- {pool: search, port: %d, process: {command: [%q, serve, --service-time, 20ms]}}\n",
			h.AllocatePorts(1), serve)
	}
	oslo.AddAgent("vm", "instances:\n"+formatSearchInstance())
	paris.AddAgent("vm", "instances:\n"+formatSearchInstance()+fmt.Sprintf(`- pool: shop
  port: %d
  count: 2
  memory_limit: 24MiB
  process: {command: [%q, serve, --leak, memory, --per-request, 24KiB, --limit, 1GiB]}
  evidence: {command: [touch, dump]}
`, h.AllocatePorts(2), serve))
	paris.WaitUntilSettled("shop")
	paris.WaitUntilSettled("search")
	for _, listen := range []string{shop, search} {
		h.StartLoad(lab.Load{URL: "http://" + listen + "/", Rate: lab.Steady(20)})
	}
	return paris
}

func TestDashboard(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	site := startSites(h)
	v := fixture{browser.Open(h), h, site}
	v.checkReadOnlyRole()
	v.checkSignInByURL()
	v.checkMarkupIsEscaped()
	v.checkApproval()
	v.checkDrainAndRelease()
	v.checkScalingView()
	v.checkSitesView()
	v.checkMobileLayout()
	v.checkOutageBanner()
	v.checkCrossOriginAccess()
}

func (v fixture) url() string { return "http://" + v.site.API + "/" }

func (v fixture) readToken(file string) string {
	token, err := os.ReadFile(filepath.Join(v.site.DataDir, file))
	v.h.Must(err)
	return strings.TrimSpace(string(token))
}

func (v fixture) expectTrue(description, expression string) {
	v.h.T.Helper()
	if !browser.Eval[bool](v.Tab, expression) {
		v.h.T.Errorf("expected %s: %s", description, expression)
	}
}

// runCommand submits a command by keyboard: it presses the button with label, types reason if set, and
// confirms the dialog.
func (v fixture) runCommand(label, reason string) {
	v.h.T.Helper()
	v.WaitForText("dialog:not([open])", "")
	v.SendKeys(fmt.Sprintf("button[aria-label=%q]", label), kb.Enter)
	v.WaitForText("dialog[open]", label+"?")
	if reason != "" {
		v.SendKeys("dialog [name=reason]", reason)
	}
	v.SendKeys("dialog .primary", kb.Enter)
}

func (v fixture) checkReadOnlyRole() {
	v.Navigate(v.url())
	v.SendKeys("[name=token]", "not-the-token"+kb.Enter)
	v.WaitForText(".signin .error", "does not know that token")
	v.expectTrue("no data before signing in", `!document.documentElement.outerHTML.includes('paris')`)
	v.SendKeys("[name=token]", v.readToken(api.ReadOnlyTokenFile)+kb.Enter)
	v.WaitForText(".role", "Read-only")
	v.WaitForText(".instances tr", "vm/shop-1")
	v.WaitForText(".badge", "standby")
	if n := v.CountElements("main .actions button, .notice button"); n > 0 {
		v.h.T.Errorf("a reader is offered %d commands", n)
	}
	v.SendKeys(".tools button:last-child", kb.Enter)
	v.WaitForText("h1", "Sign in")
	v.expectTrue("the token to be forgotten", `sessionStorage.length === 0`)
}

func (v fixture) checkSignInByURL() {
	address, _ := v.site.RunCtl("dashboard")
	v.Navigate(strings.TrimSpace(address))
	v.WaitForText(".role", "Operator")
	v.expectTrue("the token in neither the address, a cookie nor localStorage",
		`location.hash === '#/' && !document.cookie && !localStorage.length`)
	v.Navigate(v.url() + "#/pool?name=shop")
	v.WaitForText("h1", "shop")
}

func (v fixture) checkMarkupIsEscaped() {
	const markup = `<img src=x id=injected><b>bold</b> &amp;`
	v.runCommand("Hold shop", markup)
	v.WaitForText(".notice", markup)
	v.WaitForText(".events li", markup)
	if hold := v.site.Pool("shop").Hold; hold == nil || hold.Reason != markup {
		v.h.T.Errorf("the hold is %+v", hold)
	}
	v.runCommand("Release shop", "")
	v.WaitForText(".events li", "released")
	harness.Call(v.site, api.Hold, api.Command{Target: "search", Seconds: 1, Reason: "red\x1b[31m\u202edesrever"})
	v.SetFragment("/events?q=desrever")
	v.WaitForText(".events li", "red\ufffd[31m\ufffddesrever")
	v.SetFragment("/instance?id=<b id=injected>")
	v.WaitForText("h1", "<b id=injected>")
	v.WaitForText("main", "no such instance")
	v.expectTrue("no element made from text", `!document.getElementById('injected')`)
}

func (v fixture) findShopInstance(state fleet.State) string {
	for _, inst := range v.site.WaitUntilSettled("shop").Instances {
		if inst.State == state {
			return inst.ID
		}
	}
	v.h.T.Fatalf("no instance is %s", state)
	return ""
}

func (v fixture) checkApproval() {
	id := v.findShopInstance(fleet.Active)
	v.SetFragment("/instance?id=" + id)
	v.WaitForText(".tall .limit", "Limit 24 MiB")
	v.WaitForText(".tall .band", "")
	v.SendKeys(".tall .field", kb.ArrowLeft)
	v.WaitForText(".readout", "Memory")
	v.runCommand("Approve "+id, "")
	v.site.WaitForRejuvenations("shop", 1, harness.DefaultTimeout)
	v.WaitForText(`.tall .mark[title^="Rejuvenated"]`, "")
	v.WaitForText(".evidence", "scp -r root@vm:/")
	v.h.WaitUntil(harness.DefaultTimeout, "the past run beside the new one", func() bool {
		return browser.Eval[int](v.Tab, `document.querySelector('.tall .area').getAttribute('d').split('M').length - 1`) >= 2
	})
	v.SetFragment("/leaks")
	v.WaitForText(".leaks td", "Memory")
	if _, err := harness.TryCall(v.site, api.GetSamples, api.SampleQuery{Instance: "shop"}); err == nil ||
		!strings.Contains(err.Error(), "could mean 2 instances") {
		v.h.T.Errorf("the samples of a whole pool gave %v", err)
	}
}

func (v fixture) checkDrainAndRelease() {
	v.SetFragment("/")
	v.runCommand("Drain vm/search", "")
	v.WaitForText("dialog[open] .error", "the only instance that can serve")
	browser.Run(v.Tab, chromedp.KeyEvent(kb.Escape))
	v.expectTrue("the focus back on the button", `document.activeElement.ariaLabel === 'Drain vm/search'`)
	id := v.findShopInstance(fleet.Standby)
	v.runCommand("Drain "+id, "kernel update")
	v.WaitForText(".instances tr", "drained until released")
	v.runCommand("Release "+id, "")
	v.WaitForText(fmt.Sprintf(`button[aria-label="Drain %s"]`, id), "")
	v.runCommand("Rejuvenate "+v.findShopInstance(fleet.Standby), "by hand")
	v.site.WaitForRejuvenations("shop", 2, harness.DefaultTimeout)
}

func (v fixture) checkScalingView() {
	v.SetFragment("/pool?name=search")
	v.WaitForText(".limit", "Objective 10 s")
	v.WaitForText(".two-axes .legend", "Serving")
	v.WaitForText(".heat rect title", "1 instance at")
	v.WaitForText(".heat .legend", "Kriging")
	v.expectTrue("every line to be drawn from numbers",
		`![...document.querySelectorAll('path')].some((p) => /NaN|undefined|Infinity/.test(p.getAttribute('d')))`)
}

func (v fixture) checkSitesView() {
	v.SetFragment("/sites")
	v.WaitForText(".place .flag", "Manager")
	v.WaitForText(".place", "oslo")
	harness.Call(v.site, api.PinShares, api.Pin{Pool: "search", Site: "paris", Shares: map[string]float64{"oslo": 0.25}})
	v.WaitForText(".share", "25% → oslo")
}

func (v fixture) checkMobileLayout() {
	browser.Run(v.Tab, chromedp.EmulateViewport(360, 740))
	for fragment, last := range map[string]string{
		"/": ".instances", "/pool?name=search": ".heat", "/instance?id=vm/shop-1": ".tall .plot", "/leaks": ".leaks",
		"/sites": ".map", "/events": ".events",
	} {
		v.SetFragment(fragment)
		v.WaitForText(last, "")
		v.expectTrue(fragment+" to fit a phone", `document.documentElement.scrollWidth <= innerWidth`)
	}
	const backgroundColor = `getComputedStyle(document.body).backgroundColor`
	light := browser.Eval[string](v.Tab, backgroundColor)
	v.SendKeys(".theme", kb.Enter)
	v.WaitForText("[data-theme=dark]", "")
	v.expectTrue("a dark page", fmt.Sprintf("%s !== %q", backgroundColor, light))
}

// The outage banner must appear for a hung controller as well as for a killed one.
func (v fixture) checkOutageBanner() {
	v.SetFragment("/")
	v.WaitForText(".instances", "vm/shop-1")
	v.site.Controller.Signal(syscall.SIGSTOP)
	v.WaitForText(".outage", "cannot be reached. What you see is stale")
	v.site.Controller.Signal(syscall.SIGCONT)
	v.WaitForText(".pulse", "Live")
	v.site.Controller.Kill()
	v.WaitForText(".outage", "cannot be reached. What you see is stale")
	v.WaitForText(".instances", "vm/shop-1")
	v.site.Controller = v.h.Restart(v.site.Controller)
	v.WaitForText(".pulse", "Live")
	v.SetFragment("/events?q=started+for+site")
	v.WaitForText(".events li:nth-child(2):last-child", "paris")
}
