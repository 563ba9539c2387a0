package web

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"

	"panacea/internal/testutil"
)

func serveGet(target string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	Serve(response, httptest.NewRequest(http.MethodGet, target, nil))
	return response
}

// With no build step, nothing else notices a file that is missing, unused or from elsewhere.
func TestServe_PageLoadsExactlyTheEmbeddedFiles(t *testing.T) {
	reference := regexp.MustCompile(`(?:href="|src="|from ')([^"']+)`)
	loaded := map[string]bool{"/index.html": true}
	var load func(target string)
	load = func(target string) {
		response := serveGet(target)
		if response.Code != http.StatusOK || response.Header().Get("Content-Security-Policy") != contentSecurityPolicy {
			t.Errorf("%s gave %d with %v", target, response.Code, response.Header())
		}
		for _, match := range reference.FindAllStringSubmatch(response.Body.String(), -1) {
			if next := path.Join(path.Dir(target), match[1]); !loaded[next] {
				loaded[next] = true
				load(next)
			}
		}
	}
	load("/")
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if !entry.IsDir() && !loaded["/"+name] {
			t.Errorf("nothing loads %s", name)
		}
		return err
	})
	testutil.Must(t, err)
}

func TestServe_RejectsDirectoriesAndUnknownPaths(t *testing.T) {
	for _, target := range []string{"/assets/", "/assets/lib/", "/assets/none.js", "/web.go"} {
		if response := serveGet(target); response.Code != http.StatusNotFound || strings.Contains(response.Body.String(), ".js") {
			t.Errorf("%s gave %d: %s", target, response.Code, response.Body)
		}
	}
}
