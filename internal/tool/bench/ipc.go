package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// The tests of ipc, beside testRoundTrip.
const (
	testPuts     = "put-bandwidth"
	testGets     = "get-bandwidth"
	testPutQuiet = "put-quiet"
)

// ipcGrids sweep the blocks at 512 threads, and the threads at 16 blocks.
const ipcGrids = "1x512,4x512,16x128,16x256,16x512,16x1024,64x512,fullx512,full"

// applyIPCDefaults gives a kernel device memory and a size far beyond the GPU's cache, unless the request
// named others.
func (p *plan) applyIPCDefaults() error {
	if p.initiator == "host" {
		return nil
	}
	ordinal, err := config.ParseGPU(p.env.GPU)
	if err != nil || ordinal == config.GPUNone {
		return err
	}
	if _, err := gpu.Devices(); errors.Is(err, errs.ErrNotSupported) {
		return nil
	} else if err != nil {
		return err
	}
	p.initiator = "kernel"
	if !p.named.memory {
		p.memory = shmem.Device
	}
	if !p.named.sizes && p.memory == shmem.Device {
		p.sizes = []int{256 << 20}
	}
	return p.checkCount()
}

// ipcCounts lets a kernel cover up to 1 GiB of device memory, which a GPU fills and checks in a
// millisecond.
func (p *plan) ipcCounts(size int) counts {
	if p.memory == shmem.Host || p.initiator == "host" {
		return p.spanning(size)
	}
	return p.limit(counts{1, min(maxBytes/size, 1<<16)})
}

func runIPC(ctx context.Context, p *plan) error {
	if err := p.applyIPCDefaults(); err != nil {
		return err
	}
	if p.external != "" && p.pes != 2 {
		return fmt.Errorf("%w: --baseline compares one pair, and there are %d PEs", errs.ErrOutOfRange, p.pes)
	}
	bytes, box, words := 0, 8*(1+p.spanning(8).most), p.singleCounts().most
	if slices.Contains(p.tests, testPuts) || slices.Contains(p.tests, testGets) {
		bytes = p.span(p.ipcCounts)
	}
	return p.onPEs(ctx, bytes+2*box+8*words, func(ctx context.Context, m *member) (err error) {
		if !m.mapped() {
			return fmt.Errorf("%w: it needs mapped peers, and these are reached over %s", errs.ErrNotSupported, m.row.Transport)
		}
		b, s := bulkRig{member: m, splits: true}, wordRig{member: m}
		b.data, err = share[byte](ctx, m, max(bytes, 1))
		if err != nil {
			return err
		}
		s.data, err = share[uint64](ctx, m, words)
		if err != nil {
			return err
		}
		r, err := newPingpongRig(ctx, m, box)
		for i := 0; err == nil && i < len(p.tests); i++ {
			switch test := p.tests[i]; test {
			case testRoundTrip:
				err = r.compare(ctx, 8)
			case testPutQuiet:
				err = s.compare(ctx, test, s.putQuiet())
			default:
				b.gets = test == testGets
				err = b.compare(ctx, test, p.ipcCounts)
			}
		}
		return err
	})
}
