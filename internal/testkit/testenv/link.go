package testenv

import (
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/config"
)

// Transport returns the transport to name for a job of PEs that share a GPU. Without native atomics ipc
// is refused, so auto stands in for it, which maps the PEs all the same.
func Transport(name string) string {
	if name == "ipc" && config.TestLink() == config.LinkPCIe {
		return "auto"
	}
	return name
}

// WithTransport applies Transport to a process's environment, unless that gives its PE no GPU.
func WithTransport(env []string) []string {
	last := func(name string) (value string) {
		for _, pair := range env {
			if v, ok := strings.CutPrefix(pair, name+"="); ok {
				value = v
			}
		}
		return value
	}
	if name := last(config.EnvTransport); Transport(name) != name && last(config.EnvGPU) != "none" {
		return append(slices.Clone(env), config.EnvTransport+"="+Transport(name))
	}
	return env
}

// NeedAllMapped skips a test that needs PEs with GPUs to have no network.
func NeedAllMapped(t testing.TB) {
	t.Helper()
	if config.TestLink() == config.LinkPCIe {
		t.Skipf("needs an all-mapped job, and with %s=%s the GPUs have no native atomics", config.EnvTestLink, config.TestLink())
	}
}
