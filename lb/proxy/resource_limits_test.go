package proxy

import (
	"math"
	"os"
	"testing"
)

func TestReadCgroupMemoryLimit(t *testing.T) {
	for expected, files := range map[int64]map[string]string{
		math.MaxInt64: {},
		100: {"/proc/self/cgroup": "0::/a/b\n", "/sys/fs/cgroup/a/b/memory.max": "max\n",
			"/sys/fs/cgroup/a/memory.max": "100\n"},
		200: {"/proc/self/cgroup": "5:cpu:/a\n4:memory:/docker/a\n",
			"/sys/fs/cgroup/memory/memory.limit_in_bytes": "200\n"},
	} {
		actual := readCgroupMemoryLimit(func(name string) ([]byte, error) {
			if text, found := files[name]; found {
				return []byte(text), nil
			}
			return nil, os.ErrNotExist
		})
		if actual != expected {
			t.Errorf("%v: got %d, expected %d", files, actual, expected)
		}
	}
}
