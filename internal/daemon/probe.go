package daemon

import (
	"fmt"
	"net/http"
)

// Probe returns a health or readiness handler. It responds with 503 and failureMessage while ok returns
// false.
func Probe(ok func() bool, failureMessage string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if !ok() {
			http.Error(w, failureMessage, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
