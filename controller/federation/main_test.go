package federation

import (
	"runtime"
	"testing"
)

// TestMain sets GOMAXPROCS to 1. With more, the race detector itself has aborted on the overlay's many timers
// in a synctest bubble.
func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(1)
	m.Run()
}
