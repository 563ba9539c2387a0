// Package web serves the dashboard's files. They are the same at every site and hold no data:
// the page fetches that from the API, with the user's token.
package web

import (
	"embed"
	"net/http"
	"strings"
)

//go:embed index.html assets
var files embed.FS

// The page may load only its own files, call only its own origin, and never turn a string into markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Patterns are where Serve belongs in a ServeMux.
var Patterns = []string{"GET /{$}", "GET /assets/"}

// Serve responds with one of the dashboard's files.
func Serve(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/" && strings.HasSuffix(r.URL.Path, "/") {
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "no-referrer")
	http.FileServerFS(files).ServeHTTP(w, r)
}
