//go:build !amd64

package kriging

func dot4(x, a, b, c, d []float64) [4]float64 { return dot4Plain(x, a, b, c, d) }
