package demo

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"golang.org/x/term"
)

var stylePattern = regexp.MustCompile("\x1b\\[[0-9]*m")

// A screen redraws frames in place on a terminal, and writes a log of them anywhere else.
type screen struct {
	out                              *os.File
	isTerminal, useColor             bool
	drawnLineCount, loggedEventCount int
	nextCountdown                    time.Duration
}

func newScreen(out *os.File) *screen {
	live := term.IsTerminal(int(out.Fd())) && os.Getenv("TERM") != "dumb"
	return &screen{out: out, isTerminal: live, useColor: live && os.Getenv("NO_COLOR") == ""}
}

func (s *screen) print(lines ...string) {
	text := strings.Join(lines, "\n")
	if !s.useColor {
		text = stylePattern.ReplaceAllString(text, "")
	}
	fmt.Fprintln(s.out, text)
}

func (s *screen) draw(f frame) {
	if !s.isTerminal {
		s.log(f)
		return
	}
	s.redraw(f.renderLines())
}

func (s *screen) redraw(lines []string) {
	// Wrapping is disabled, because wrapped lines would invalidate drawnLineCount.
	const noWrap, wrap, clearLine = "\x1b[?7l", "\x1b[?7h", "\r\x1b[K"
	if _, height, err := term.GetSize(int(s.out.Fd())); err == nil && height > 1 {
		lines = lines[:min(len(lines), height-1)] // the cursor cannot move above the first row
	}
	for i := range lines {
		lines[i] = clearLine + lines[i]
	}
	lines[0] = strings.Repeat("\x1b[A", s.drawnLineCount) + noWrap + lines[0]
	lines[len(lines)-1] += wrap
	s.print(lines...)
	s.drawnLineCount = len(lines)
}

func (s *screen) log(f frame) {
	for ; s.loggedEventCount < len(f.eventLines); s.loggedEventCount++ {
		s.print(f.eventLines[s.loggedEventCount])
	}
	if f.elapsed < s.nextCountdown {
		return
	}
	s.nextCountdown += 3 * time.Second
	for _, instance := range f.pool.Instances {
		if instance.Remaining != nil {
			s.print("  " + formatElapsed(f.elapsed) + " " + strings.TrimSpace(f.renderInstance(instance)))
		}
	}
}
