package kriging

import "golang.org/x/sys/cpu"

var hasFMA = cpu.X86.HasAVX2 && cpu.X86.HasFMA

// dot4 is where a fit spends its time, and gonum's assembly stops at SSE.
func dot4(x, a, b, c, d []float64) (sums [4]float64) {
	n := len(x)
	if !hasFMA || n == 0 {
		return dot4Plain(x, a, b, c, d)
	}
	dot4FMA(n, &x[0], &a[:n][0], &b[:n][0], &c[:n][0], &d[:n][0], &sums)
	return sums
}

//go:noescape
func dot4FMA(n int, x, a, b, c, d *float64, sums *[4]float64)
