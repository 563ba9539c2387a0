package cli

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"panacea/controller/api"
	"panacea/internal/fleet"
)

func newLargeView() *topView {
	pool := api.PoolStatus{Name: "web", Desired: 1000, Serving: 999}
	for i := range 1000 {
		pool.Instances = append(pool.Instances,
			api.InstanceStatus{ID: fmt.Sprintf("vm%03d/web", i), State: fleet.Active, Health: fleet.Healthy, Reporting: true})
	}
	pool.Instances[700].Health, pool.Instances[700].Problem = fleet.Unhealthy, "\x1b[2J\nboom"
	pool.Instances[500].Remaining = &api.Remaining{Seconds: 90, LowerSeconds: 60, Cause: fleet.FDs}
	pool.Instances[500].Use = map[fleet.Resource]fleet.Use{fleet.FDs: {Used: fleet.Known(75), Limit: fleet.Known(100)}}
	return &topView{status: api.Status{Site: "paris", Pools: []api.PoolStatus{pool}},
		events: []fleet.Event{{Message: "\x1b]0;title\a"}}}
}

func TestTop_FitsScreenAndSanitizesEscapes(t *testing.T) {
	for _, view := range []*topView{newLargeView(), {}} {
		for _, size := range [][2]int{{1, 1}, {10, 3}, {80, 24}, {200, 60}, {300, 2000}} {
			lines := view.renderScreen(size[0], size[1])
			if len(lines) != size[1] {
				t.Errorf("%d lines on a screen of %v", len(lines), size)
			}
			for _, line := range lines {
				if utf8.RuneCountInString(line) > size[0] || strings.ContainsAny(line, "\x1b\n\a") {
					t.Errorf("on a screen of %v: %q", size, line)
				}
			}
		}
	}
}

func TestTop_SortsByUrgencyAndScrolls(t *testing.T) {
	view := newLargeView()
	expect := func(key string, row int, expected ...string) {
		t.Helper()
		view.handleKey(key)
		line := view.renderScreen(100, 24)[row]
		for _, text := range expected {
			if !strings.Contains(line, text) {
				t.Errorf("after %q, row %d lacks %q: %s", key, row, text, line)
			}
		}
	}
	expect("k", 4, "vm700/web", "unhealthy")
	expect("j", 4, "vm500/web", "██████░░  75% fds", "1m30s")
	expect("G", 23, "-1000 of 1000")
	expect("s", 4, "vm000/web")
	expect(" ", 4, "vm017/web")
	view.err = errors.New("cannot reach the controller")
	expect("", 0, "STALE", "cannot reach")
}

func TestTop_ShowsNoticesAndErrorRates(t *testing.T) {
	view := newLargeView()
	inst := &view.status.Pools[0].Instances[3]
	inst.Notices, inst.ErrorRate = []fleet.Notice{{Message: "low headroom"}}, fleet.Known(0.25)
	text := strings.Join(view.renderText(), "\n")
	for _, expected := range []string{"notice (vm003/web): low headroom", "ERRORS", "25%"} {
		if !strings.Contains(text, expected) {
			t.Errorf("top does not show %q", expected)
		}
	}
}
