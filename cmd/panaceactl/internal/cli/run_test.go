package cli

import (
	"os"
	"os/signal"
	"syscall"
	"testing"

	"panacea/internal/testutil"
)

func TestWithCancelOnSIGHUP_CancelsUnlessIgnored(t *testing.T) {
	signal.Ignore(syscall.SIGHUP)
	_, stop := withCancelOnSIGHUP(t.Context())
	defer stop()
	if !signal.Ignored(syscall.SIGHUP) {
		t.Error("SIGHUP is no longer ignored")
	}

	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // nothing else undoes Ignore
	defer signal.Reset(syscall.SIGHUP)
	ctx, stop := withCancelOnSIGHUP(t.Context())
	defer stop()
	testutil.Must(t, syscall.Kill(os.Getpid(), syscall.SIGHUP))
	<-ctx.Done()
}
