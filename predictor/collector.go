package predictor

const (
	// A fall by this share of the limit is a collection, and one that ends this far below the last two is a full one.
	leastCollected = 0.01
	// Each of two survivor spaces grows to a ninth of a heap. The JVM leaves one out of the limit that it
	// reports, and live data cannot fill the other.
	besideSurvivors = 7.0 / 8
	// Until a full collection leaves this share of a heap, a floor near its limit may be promoted garbage.
	crowded = 0.5
)

// collector is what a heap has shown of its garbage collector.
type collector struct {
	level, limit float64
	// left is what the latest collections left, and live what the latest full one did.
	left [2]float64
	live float64
	// climb is what led up to the latest collection, and seconds is when that came.
	climb, seconds float64
	// resizes is set once the limit has moved, as it does when the JVM's parallel collector resizes its generations.
	resizes bool
}

func (c *collector) notice(level, limit, seconds float64) {
	if level < c.level-leastCollected*limit {
		if level < min(c.left[0], c.left[1])-leastCollected*limit {
			c.live = level
		}
		c.left, c.climb, c.seconds = [2]float64{c.left[1], level}, max(c.level-c.left[1], c.climb/2), seconds
	}
	c.resizes = c.resizes || c.limit > 0 && limit > 0 && limit != c.limit
	c.level, c.limit = level, limit
}

// settled cuts from troughs the climb since the latest collection, if it is like the one before.
// That is garbage, however near the limit it comes. A run of few samples has none to spare.
func (c *collector) settled(troughs envelope) envelope {
	for c.level-c.left[1] <= depthSlack*c.climb && len(troughs) > maxParts && troughs.last().seconds > c.seconds {
		troughs = troughs[:len(troughs)-1]
	}
	return troughs
}

// capacity is the live data at which the heap is full, if that is known to be short of its limit.
func (c *collector) capacity() (level float64, known bool) {
	return besideSurvivors * c.limit, c.resizes && c.limit > 0 && c.live > crowded*c.limit
}
