package capacity

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestTheTightestBoundDecides(t *testing.T) {
	const meminfo = "MemTotal:  900 kB\nMemAvailable:    100 kB\n"
	for name, c := range map[string]struct {
		files map[string]string
		bytes uint64
		whose string
	}{
		"nothing can be read": {nil, math.MaxUint64, ""},
		"no limit": {map[string]string{
			"proc/meminfo": meminfo, "proc/self/cgroup": "0::/job\n", "sys/fs/cgroup/job/memory.max": "max\n",
		}, 100 << 10, "the host"},
		"an ancestor, whose cache counts as free": {map[string]string{
			"proc/meminfo": meminfo, "proc/self/cgroup": "0::/job/step\n", "sys/fs/cgroup/job/step/memory.max": "9000\n",
			"sys/fs/cgroup/job/memory.max": "5000\n", "sys/fs/cgroup/job/memory.current": "4000\n",
			"sys/fs/cgroup/job/memory.stat": "anon 1\ninactive_file 300\nactive_file 20\n",
		}, 1320, "the cgroup /job"},
		"version 1, in a container": {map[string]string{
			"proc/meminfo": meminfo, "proc/self/cgroup": "5:cpu:/other\n4:memory:/docker/1\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n", "sys/fs/cgroup/memory/memory.usage_in_bytes": "6000\n",
		}, 0, "the cgroup /"},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if bytes, whose := Available(root); bytes != c.bytes || whose != c.whose {
			t.Errorf("%s: %q has %d bytes, want %d of %q", name, whose, bytes, c.bytes, c.whose)
		}
	}
}
