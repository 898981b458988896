package proxy_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/transport"
)

// fullNIC registers nothing more once it is full.
type fullNIC struct {
	failingEndpoint
}

func (f *fullNIC) RegisterDevice(m transport.DeviceMemory) (transport.Region, error) {
	if err := f.errAt("register"); err != nil {
		return nil, err
	}
	return f.Endpoint.(transport.DeviceRegistrar).RegisterDevice(m)
}

func TestASegmentThatCannotBeRegisteredLeavesNoTrace(t *testing.T) {
	ctx := context.Background()
	j := newJob(scenario{})
	j.PEs = []peSpec{{GPUDirect: direct}}
	j.pes = []*pe{j.newPE(0)}
	cfg := j.pes[0].config()
	nic := &fullNIC{failingEndpoint{Endpoint: cfg.Endpoint}}
	cfg.Endpoint = nic
	e := must(proxy.New(ctx, cfg))
	for memory := range 2 {
		nic.stage = "register"
		if _, err := e.Segments.Add(memory, 0, 4096); !errors.Is(err, errStage) || !strings.Contains(err.Error(), "register the heap's new memory") {
			t.Errorf("heap %d: a full NIC gave %v", memory, err)
		}
		if err := e.Segments.Drop(ctx, memory); !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("heap %d: dropping the refused segment gave %v", memory, err)
		}
		nic.stage = ""
		key := must(e.Segments.Add(memory, 0, 1024))
		must(0, e.Segments.Connect(memory, [][]byte{key}))
		if extent := e.Shared.Extents[memory].Load(); extent != 1024 {
			t.Errorf("heap %d: the next try left an extent of %d", memory, extent)
		}
	}
	must(0, errors.Join(e.Shut(nil), e.Free()))
	if _, err := e.Segments.Add(0, 1024, 1024); !errors.Is(err, errs.ErrClosed) {
		t.Errorf("a closed engine gave %v", err)
	}
}
