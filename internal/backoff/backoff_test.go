package backoff

import (
	"testing"
	"time"
)

func TestCompute(t *testing.T) {
	for doublingCount, expected := range map[int]time.Duration{-1: 1, 0: 1, 3: 8, 6: 60, 1000: 60} {
		if got := Compute(time.Second, time.Minute, doublingCount); got != expected*time.Second {
			t.Errorf("%d doublings: got %v, expected %v", doublingCount, got, expected*time.Second)
		}
	}
}

func TestNext(t *testing.T) {
	for previous, expected := range map[time.Duration]time.Duration{0: 1, 1: 2, 40: 60} {
		if got := Next(previous*time.Second, time.Second, time.Minute); got != expected*time.Second {
			t.Errorf("after %v: got %v, expected %v", previous*time.Second, got, expected*time.Second)
		}
	}
}
