package shmem_test

import (
	"testing"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestFeignedLinks(t *testing.T) {
	test := func(t *testing.T, cfg Config) {
		cfg = OverFabric(t, cfg, "fabric:tcp")
		for _, link := range []string{"", config.LinkNVLink, config.LinkPCIe} {
			t.Setenv(config.EnvTestLink, link)
			cfg.Transport = "auto"
			RunJob(t, 2, cfg, func(pe *shmem.PE) {
				mapped, other := Core(pe).Heaps().Mapped, 1-pe.Rank()
				Expect(mapped[pe.Rank()].SameGPU && mapped[other].SameGPU == (link == ""), "%q: the other PE is on this GPU: %v", link, mapped[other].SameGPU)
				Expect(Core(pe).AllMapped() == (link != config.LinkPCIe), "%q: the transport is %s", link, Core(pe).Fabric().Transport)
				Expect(Must(pe.Route(other, shmem.Device)).Path == "mapped", "%q: the other PE is not mapped", link)
			})
		}
		cfg.Transport = "ipc"
		err := shmem.Run(core.WithHooks(t.Context(), cfg.Hooks), 2, cfg.Config, func(*shmem.PE) error { return nil })
		if err := Guarded(func(*shmem.PE) { ExpectError(err, shmem.ErrNotSupported, -1); ExpectText(err, "have no atomics") })(nil); err != nil {
			t.Error(err)
		}
	}
	t.Run("standin", func(t *testing.T) {
		cfg, _ := WithStandIn(t, Small())
		test(t, cfg)
	})
	t.Run("gpu", func(t *testing.T) { test(t, WithGPU(t, Small())) })
}
