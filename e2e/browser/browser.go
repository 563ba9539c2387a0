// Package browser drives headless Chromium for the dashboard's tests and benchmarks.
package browser

import (
	"context"
	"fmt"

	"github.com/chromedp/chromedp"

	"panacea/e2e/harness"
)

// Tab is a browser with one tab. It closes when the test ends.
type Tab struct {
	h   *harness.Harness
	ctx context.Context
}

// Open starts a browser with DNS resolution disabled, so that it can only reach 127.0.0.1.
func Open(h *harness.Harness) *Tab {
	h.T.Helper()
	h.RequirePrograms("chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.NoSandbox,
		chromedp.DisableGPU,
		chromedp.WindowSize(1280, 900), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	h.T.Cleanup(stop)
	ctx, cancel := chromedp.NewContext(allocator)
	h.T.Cleanup(cancel)
	h.Must(chromedp.Do(ctx))
	h.T.Cleanup(func() {
		if h.T.Failed() {
			ctx, cancel := context.WithTimeout(ctx, harness.DefaultTimeout)
			defer cancel()
			text, _ := chromedp.Run(ctx, chromedp.Evaluate[string](`document.body.innerText.replace(/\s+/g, ' ')`))
			h.T.Logf("page text: %.4000s", text)
		}
	})
	return &Tab{h, ctx}
}

// Run runs one action, and returns its result.
func Run[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.h.T.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, harness.DefaultTimeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	tab.h.Must(err)
	return result
}

// Eval returns the value of a JavaScript expression. A promise is awaited first.
func Eval[T any](tab *Tab, expression string) T {
	tab.h.T.Helper()
	return Run(tab, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Navigate reloads the tab at url. It fails the test if the previous page threw an error or violated its
// Content-Security-Policy, and starts recording such errors for the new page.
func (tab *Tab) Navigate(url string) {
	tab.h.T.Helper()
	tab.CheckErrors()
	Run(tab, chromedp.Navigate("about:blank"))
	Run(tab, chromedp.Navigate(url))
	Eval[bool](tab, `window.faults = [];
		for (const kind of ['error', 'unhandledrejection', 'securitypolicyviolation']) {
			addEventListener(kind, (e) => faults.push(String(e.error?.stack ?? e.reason?.stack ?? e.violatedDirective)));
		}
		true`)
}

// CheckErrors fails the test if the page has recorded an error since it was loaded.
func (tab *Tab) CheckErrors() {
	tab.h.T.Helper()
	if faults := Eval[[]string](tab, `window.faults?.splice(0, 3) ?? []`); len(faults) > 0 {
		tab.h.T.Fatalf("page errors: %s", faults)
	}
}

// SetFragment sets the URL fragment, such as /events, without reloading the page.
func (tab *Tab) SetFragment(fragment string) {
	tab.h.T.Helper()
	Eval[string](tab, fmt.Sprintf("location.hash = %q", fragment))
}

// CountElements returns the number of elements that match selector.
func (tab *Tab) CountElements(selector string) int {
	tab.h.T.Helper()
	return Eval[int](tab, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

// WaitForText waits until an element that matches selector contains text, which may be empty.
func (tab *Tab) WaitForText(selector, text string) {
	tab.h.T.Helper()
	tab.h.WaitUntil(harness.DefaultTimeout, fmt.Sprintf("%s with %q", selector, text), func() bool {
		tab.CheckErrors()
		return Eval[bool](tab, fmt.Sprintf("[...document.querySelectorAll(%q)].some((e) => e.textContent.includes(%q))",
			selector, text))
	})
}

// SendKeys waits for an element, focuses it and types keys, such as kb.Enter.
func (tab *Tab) SendKeys(selector, keys string) {
	tab.h.T.Helper()
	tab.WaitForText(selector, "")
	Eval[bool](tab, fmt.Sprintf("document.querySelector(%q).focus(); true", selector))
	Run(tab, chromedp.KeyEvent(keys))
}
