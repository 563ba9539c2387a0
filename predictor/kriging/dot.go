package kriging

// dot4Plain returns the dot products of x with the first len(x) values of four rows.
func dot4Plain(x, a, b, c, d []float64) (sums [4]float64) {
	a, b, c, d = a[:len(x)], b[:len(x)], c[:len(x)], d[:len(x)]
	var sa, sb, sc, sd float64
	for i, v := range x {
		sa += v * a[i]
		sb += v * b[i]
		sc += v * c[i]
		sd += v * d[i]
	}
	return [4]float64{sa, sb, sc, sd}
}
