package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"panacea/controller/api"
	"panacea/internal/sleep"
)

const (
	topTimeout = 5 * time.Second
	// The alternate screen preserves the shell's scrollback; line wrapping and the cursor are disabled.
	enterScreen, leaveScreen = "\x1b[?1049h\x1b[?7l\x1b[?25l", "\x1b[?25h\x1b[?7h\x1b[?1049l"
)

func newTop() *cobra.Command {
	cmd := &cobra.Command{
		Use: "top [POOL]", Short: "Watch pools, instances and events live", Args: cobra.MaximumNArgs(1),
		Long: "Watch pools, instances and events live, most urgent first. The arrow keys, j, k, PgUp, PgDn, g and G scroll, " +
			"s sorts by name or by urgency, and q quits. Without a terminal it prints one view and exits. NO_COLOR disables color.",
	}
	conn := addConnectionFlags(cmd)
	interval := cmd.Flags().Duration("interval", time.Second, "the time between refreshes, at least 100ms")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *interval < 100*time.Millisecond {
			return exitError{errors.New("--interval must be at least 100ms"), exitUsage}
		}
		client, err := conn.newClient()
		if err != nil {
			return err
		}
		source := &topSource{client: client, pool: getOptionalArg(args)}
		view := topView{topData: source.fetchData(cmd.Context())}
		if view.err != nil {
			return view.err
		}
		out, isFile := cmd.OutOrStdout().(*os.File)
		if !isFile || !term.IsTerminal(int(out.Fd())) || os.Getenv("TERM") == "dumb" {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), strings.Join(view.renderText(), "\n"))
			return err
		}
		view.useColor = os.Getenv("NO_COLOR") == ""
		ctx, stop := context.WithCancel(cmd.Context())
		defer stop()
		return showLive(ctx, out, view, source.pollData(ctx, *interval))
	}
	return cmd
}

// topSource polls the controller, and caches the last response for when it is unreachable.
type topSource struct {
	client *api.Client
	pool   string
	last   topData
	after  *uint64
}

func (s *topSource) fetchData(ctx context.Context) topData {
	ctx, cancel := context.WithTimeout(ctx, topTimeout)
	defer cancel()
	status, err := api.Call(ctx, s.client, api.GetStatus, api.PoolQuery{Pool: s.pool})
	s.last.err = err
	if err != nil {
		return s.last
	}
	s.last.status = status
	query := api.EventQuery{Target: s.pool, After: s.after, Limit: api.MaxEventsPerPage}
	if s.after == nil {
		query.Limit = topEventCount
	}
	page, err := api.Call(ctx, s.client, api.GetEvents, query)
	s.last.err = err
	if err == nil {
		events := slices.Concat(s.last.events, page.Events)
		s.last.events, s.after = events[max(len(events)-topEventCount, 0):], &page.Next
	}
	return s.last
}

func (s *topSource) pollData(ctx context.Context, interval time.Duration) <-chan topData {
	updates := make(chan topData)
	go func() {
		for sleep.For(ctx, interval) {

			select {
			case updates <- s.fetchData(ctx):
			case <-ctx.Done():
			}
		}
	}()
	return updates
}

// showLive redraws on each update, key press and resize, and restores the terminal state on return.
func showLive(ctx context.Context, out *os.File, view topView, updates <-chan topData) error {
	keys := make(chan string)
	if in := int(os.Stdin.Fd()); term.IsTerminal(in) {
		before, err := term.MakeRaw(in)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(in, before) }() // it fails only if the terminal is gone
		go readKeys(os.Stdin, keys)
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	fmt.Fprint(out, enterScreen)
	defer fmt.Fprint(out, leaveScreen)
	for {
		width, height, err := term.GetSize(int(out.Fd()))
		if err != nil {
			return err
		}
		// A serial console has no size.
		lines := view.renderScreen(cmp.Or(width, 80), cmp.Or(height, 24))
		if _, err := fmt.Fprint(out, "\x1b[H\x1b[K"+strings.Join(lines, "\r\n\x1b[K")); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-resized:
		case view.topData = <-updates:
		case key := <-keys:
			quit := view.handleKey(key)
			if quit {
				return nil
			}
		}
	}
}

var keyPattern = regexp.MustCompile(`\x1b[\[O][0-9;]*.|.`)

func readKeys(in io.Reader, keys chan<- string) {
	buffer := make([]byte, 256)
	for {
		n, err := in.Read(buffer)
		if err != nil {
			return
		}
		for _, key := range keyPattern.FindAllString(string(buffer[:n]), -1) {
			keys <- key
		}
	}
}
