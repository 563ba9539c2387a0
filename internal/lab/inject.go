package lab

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"panacea/internal/sleep"
)

// Injector leaks memory or threads at random times. The wait before each leak is exponential,
// with a mean resampled each time between MinWait and MaxWait; its amount is uniform.
type Injector struct {
	Fault                Fault
	MinAmount, MaxAmount int64
	MinWait, MaxWait     time.Duration
	// Limit is the total amount to leak.
	Limit int64
}

// MemoryInjector leaks 1 KiB to 10 MiB at a time, with a mean wait of 0.5 to 10 seconds.
func MemoryInjector(limit int64) Injector {
	return Injector{Fault: Memory, MinAmount: 1 << 10, MaxAmount: 10 << 20, MinWait: 500 * time.Millisecond,
		MaxWait: 10 * time.Second, Limit: limit}
}

// ThreadInjector leaves one thread at a time unterminated, with a mean wait of 50 to 200 seconds.
func ThreadInjector(limit int64) Injector {
	return Injector{Fault: Threads, MinAmount: 1, MaxAmount: 1, MinWait: 50 * time.Second, MaxWait: 200 * time.Second, Limit: limit}
}

// maxInjectedThreads is below the Go runtime's limit of 10,000 threads.
const maxInjectedThreads = 9000

// Check rejects an injector that has no limit or an invalid range.
func (in Injector) Check() error {
	switch {
	case in.Fault != Memory && in.Fault != Threads:
		return fmt.Errorf("cannot inject %q: use memory or threads", in.Fault)
	case in.Limit <= 0:
		return errors.New("an injector needs a positive limit")
	case in.Fault == Threads && in.Limit > maxInjectedThreads:
		return fmt.Errorf("an injector can leak at most %d threads", maxInjectedThreads)
	case in.MinAmount <= 0 || in.MaxAmount < in.MinAmount:
		return errors.New("the minimum leak size must be positive, and at most the maximum")
	case in.MinWait < 0 || in.MaxWait < in.MinWait:
		return errors.New("the minimum wait must be non-negative, and at most the maximum")
	}
	return nil
}

func (in Injector) sampleLeak(random *rand.Rand) (wait time.Duration, amount int64) {
	mean := float64(in.MinWait) + random.Float64()*float64(in.MaxWait-in.MinWait)
	return time.Duration(random.ExpFloat64() * mean), in.MinAmount + random.Int64N(in.MaxAmount-in.MinAmount+1)
}

// Run leaks in this process, and calls leaked with the total after each step. It returns nil
// when exactly Limit has leaked, and ctx's error if that ends first.
func (in Injector) Run(ctx context.Context, random *rand.Rand, leaked func(total int64)) error {
	if err := in.Check(); err != nil {
		return err
	}
	for total := int64(0); total < in.Limit; {
		wait, amount := in.sampleLeak(random)
		if !sleep.For(ctx, wait) {
			return ctx.Err()
		}
		amount = min(amount, in.Limit-total)
		if in.Fault == Threads {
			for range amount {
				leakThread()
			}
		} else if err := leakMemory(int(amount)); err != nil {
			return err
		}
		total += amount
		leaked(total)
	}
	return nil
}
