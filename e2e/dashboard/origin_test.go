//go:build e2e

package dashboard_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"panacea/controller/api"
	"panacea/e2e/browser"
)

// checkCrossOriginAccess opens a page from another port in the tab that is signed in as the operator.
func (v fixture) checkCrossOriginAccess() {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "<!doctype html><body>Another application")
	}))
	defer other.Close()
	v.Navigate(other.URL)
	hold := fmt.Sprintf(`fetch(%q, {method: 'POST', body: '{"target": "shop", "seconds": 3600}', credentials: 'include'`,
		v.url()+"v1/hold")
	v.expectTrue("a plain request to be sent", hold+`, mode: 'no-cors'}).then(() => true)`)
	v.expectTrue("no request with a token, even the right one", hold+fmt.Sprintf(
		`, headers: {Authorization: 'Bearer %s'}}).then(() => false, () => true)`, v.readToken(api.OperatorTokenFile)))
	v.expectTrue("no answer to be readable", fmt.Sprintf(`fetch(%q, {credentials: 'include'}).then(() => false, () => true)`,
		v.url()+"v1/status"))
	if hold := v.site.Pool("shop").Hold; hold != nil {
		v.h.T.Errorf("another origin put the pool on hold: %+v", hold)
	}

	v.expectTrue("the frame to finish loading", fmt.Sprintf(`new Promise((done) =>
		document.body.append(Object.assign(document.createElement('iframe'), {src: %q, onload: () => done(true)})))`, v.url()))
	tree := browser.Run(v.Tab, func(ctx context.Context, _ *chromedp.Target) (page.GetFrameTreeResult, error) {
		return chromedp.Call(ctx, page.GetFrameTree, struct{}{})
	})
	if frames := tree.FrameTree.ChildFrames; len(frames) != 1 || frames[0].Frame.UnreachableURL != v.url() {
		v.h.T.Errorf("the dashboard was not refused a frame: %+v", frames)
	}
}
