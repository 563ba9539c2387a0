package jvm

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const mib = 1 << 20

// The fixtures are from JVMs started with -Xmx128m -XX:MaxMetaspaceSize=32m.
func readFixture(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", name+".hsperfdata"))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestParseCounters_EveryCollector(t *testing.T) {
	for name, expected := range map[string]struct {
		collector    collectorKind
		liveLimitMiB float64
	}{
		"g1": {g1Collector, 128}, "serial": {serialCollector, 120}, "parallel": {parallelCollector, 100},
		"zgc": {concurrentCollector, 128}, "shenandoah": {concurrentCollector, 128},
	} {
		for _, jdk := range []string{"jdk17-", "jdk25-"} {
			c, err := parseCounters(readFixture(t, jdk+name))
			limit, _ := c.liveLimit()
			if err != nil || c.collector != expected.collector || math.Round(c.heapMax()/mib) != 128 || math.Round(limit/mib) != expected.liveLimitMiB ||
				!c.canAttach || c.classBytes < mib || parseOptions(string(c.arguments)).maxMetaspaceBytes != 32*mib {
				t.Errorf("%s%s: got %+v, live limit %.0f, error %v", jdk, name, c, limit, err)
			}
		}
	}
}

func TestLiveLimit_LargeHeapIsOldGeneration(t *testing.T) {
	if limit, _ := (counters{collector: parallelCollector, youngMax: 1024 * mib, oldMax: 2048 * mib}).liveLimit(); limit != 2048*mib {
		t.Errorf("limit is %.0f MiB, expected 2048", limit/mib)
	}
}

func TestParseCounters_RejectsDamage(t *testing.T) {
	valid := readFixture(t, "jdk17-g1")
	overwrite := func(offset int, values ...byte) []byte {
		damaged := bytes.Clone(valid)
		copy(damaged[offset:], values)
		return damaged
	}
	for name, data := range map[string][]byte{
		"empty": nil, "truncated": valid[:1000], "magic": overwrite(0, 0), "version": overwrite(5, 9),
		"first offset": overwrite(24, 0xff, 0xff, 0xff, 0xff), "entry count": overwrite(28, 0xff, 0xff, 0xff, 0xff),
		"zero entry length": overwrite(prologueSize, 0, 0, 0, 0), "data offset": overwrite(prologueSize+16, 0xff, 0xff, 0xff, 0x7f),
	} {
		if c, err := parseCounters(data); err == nil {
			t.Errorf("%s: got %+v, expected an error", name, c)
		}
	}
}

func FuzzParseCounters(f *testing.F) {
	f.Add(readFixture(f, "jdk17-g1"))
	f.Add(readFixture(f, "jdk25-zgc"))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := parseCounters(data)
		if err != nil {
			return
		}
		var st state
		s := snapshot{time: epoch, counters: c, options: parseOptions(string(c.arguments))}
		st.observe(s)
		reading := st.read(s, true)
		for _, value := range []float64{reading.Heap.Used.Value, reading.Heap.Limit.Value, reading.Metaspace.Used.Value, reading.Metaspace.Limit.Value} {
			if !(value >= 0) || math.IsInf(value, 0) {
				t.Errorf("reading %+v has the value %v", reading, value)
			}
		}
	})
}

func TestParseOptions_LastFlagWins(t *testing.T) {
	got := parseOptions("-XX:MaxDirectMemorySize=1g -XX:+DisableExplicitGC -Xrs -XX:MaxDirectMemorySize=65536K -XX:-DisableExplicitGC -XX:MaxMetaspaceSize=12x")
	if expected := (options{maxDirectBytes: 64 * mib, reducesSignalUsage: true}); got != expected {
		t.Errorf("got %+v, expected %+v", got, expected)
	}
}

func TestHandlesSIGQUIT(t *testing.T) {
	for status, expected := range map[string]bool{"SigCgt:\t2000000101005ccf\n": true, "SigCgt:\t2000000101001cc8\n": false, "": false} {
		if handlesSIGQUIT([]byte(status)) != expected {
			t.Errorf("%q: expected %t", status, expected)
		}
	}
}

const histogramOutput = ` num     #instances         #bytes  class name (module)
-------------------------------------------------------
   1:          1200       36000000  [Ljava.lang.Object; (java.base@17)
   2:           300          19200  java.nio.DirectByteBuffer (java.base@17)
   3:            10            800  Order
Total          1510       36020000
`

func TestParseHistogram(t *testing.T) {
	h, err := parseHistogram(strings.NewReader(histogramOutput))
	if err != nil || h.totalBytes != 36020000 || h.directBufferCount != 300 || len(h.arrays) != 1 || h.arrays["[Ljava.lang.Object;"] != (classUsage{1200, 36e6}) {
		t.Errorf("got %+v, %v", h, err)
	}
}

func TestParseHeapUsed(t *testing.T) {
	for output, expected := range map[string]float64{
		" ZHeap           used 4M, capacity 128M, max capacity 128M\n Metaspace       used 2922K": 4 * mib,
		"Shenandoah Heap\n 128M max, 128M soft max, 128M committed, 2304K used\n":                 2304 << 10,
	} {
		if used, err := parseHeapUsed(strings.NewReader(output)); used != expected || err != nil {
			t.Errorf("%q: got %v, %v", output, used, err)
		}
	}
}

func FuzzParseHistogram(f *testing.F) {
	f.Add(histogramOutput)
	f.Fuzz(func(t *testing.T, output string) {
		if h, _ := parseHistogram(strings.NewReader(output)); !(h.totalBytes >= 0) || len(h.arrays) > arrayRowCount {
			t.Errorf("got %+v", h)
		}
	})
}
