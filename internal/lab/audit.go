package lab

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Audit compares what was sent with what the services wrote in their ledgers.
type Audit struct {
	// Repeated requests reached a service more than once; RepeatedPosts are the unsafe ones.
	Repeated      int `json:"repeated"`
	RepeatedPosts int `json:"repeated_posts"`
	// Unrecorded requests succeeded but are in no ledger. If the count is not zero, a ledger
	// is missing and the audit proves nothing.
	Unrecorded int `json:"unrecorded"`
}

// Audit waits for the load to end, and reads the ledgers. It ignores the ids of other loads.
func (t *Traffic) Audit(ledgers ...string) (Audit, error) {
	<-t.done
	arrivals := make([]uint32, len(t.stats.succeeded))
	for _, ledger := range ledgers {
		if err := t.countArrivals(ledger, arrivals); err != nil {
			return Audit{}, fmt.Errorf("read ledger: %w", err)
		}
	}
	var audit Audit
	for number, count := range arrivals {
		switch {
		case count == 0 && t.stats.succeeded[number]:
			audit.Unrecorded++
		case count > 1:
			audit.Repeated++
			if t.selectKind(number).Post {
				audit.RepeatedPosts++
			}
		}
	}
	return audit, nil
}

func (t *Traffic) countArrivals(ledger string, arrivals []uint32) error {
	file, err := os.Open(ledger)
	if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		digits, hasPrefix := strings.CutPrefix(lines.Text(), t.prefix)
		if !hasPrefix {
			continue
		}
		number, err := strconv.Atoi(digits)
		if err != nil || number < 0 || number >= len(arrivals) {
			return fmt.Errorf("%s: %q was never sent", ledger, lines.Text())
		}
		arrivals[number]++
	}
	return lines.Err()
}
