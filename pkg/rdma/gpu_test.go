package rdma

import (
	"errors"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/pkg/gpu"
)

func TestOverMockDriver(t *testing.T) {
	cudatest.Rerun(t, "^TestGPU", "WARPRAIL_LIBCUDA="+cudatest.MockDriver(t), "WARPRAIL_TEST_REQUIRE=gpu")
}

// peerMemoryNIC takes GPU memory by address alone.
type peerMemoryNIC struct {
	transport.Endpoint
	given transport.DeviceMemory
}

func (*peerMemoryNIC) Info() transport.Info { return transport.Info{Transport: "stand-in"} }

func (n *peerMemoryNIC) RegisterDevice(m transport.DeviceMemory) (transport.Region, error) {
	if m.DMABuf >= 0 {
		return nil, ErrNotSupported
	}
	n.given = m
	return n.Register(make([]byte, m.Length))
}

func over(backend transport.Endpoint) *Endpoint {
	return &Endpoint{backend: backend, regions: map[*Region]struct{}{}}
}

func TestGPURegistration(t *testing.T) {
	device, err := gpu.Open(0)
	testenv.Need(t, "gpu", err)
	buffer, err := gpu.Alloc[byte](device, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	network := reorder.New(reorder.Options{})
	software, nic := over(network.Open()), &peerMemoryNIC{Endpoint: network.Open()}
	if _, err := software.RegisterGPU(0, buffer.Addr(), 1<<20); !errors.Is(err, ErrNotSupported) || !strings.Contains(err.Error(), "RDMA NIC") {
		t.Errorf("a software transport gave %v", err)
	}

	e := over(nic)
	r, err := e.RegisterGPU(0, buffer.Addr()+8, 4096)
	if err != nil {
		t.Fatal(err)
	}
	if r.Method() != "peer memory" || r.Bytes() != nil || r.Key().Len() != 4096 || nic.given.Address != uint64(buffer.Addr())+8 {
		t.Errorf("registered %+v by %s", nic.given, r.Method())
	}
	if err := errors.Join(r.Flush(), r.Close(), r.Close(), e.Close(), software.Close(), buffer.Free()); err != nil || len(e.regions) > 0 {
		t.Errorf("got %v, with %d regions left", err, len(e.regions))
	}
}

func TestRegisterGPURefusals(t *testing.T) {
	e := over(reorder.New(reorder.Options{}).Open())
	for pointer, size := range map[uintptr]int{0: 8, 4096: 0, 8192: -1, ^uintptr(0): 8} {
		if _, err := e.RegisterGPU(0, pointer, size); !errors.Is(err, ErrOutOfRange) {
			t.Errorf("%d bytes at %#x gave %v", size, pointer, err)
		}
	}
	host, err := e.Alloc(8)
	if err != nil || host.Method() != "host" || host.Flush() != nil || e.Close() != nil {
		t.Fatalf("host memory gave %v", err)
	}
	if _, err := e.RegisterGPU(0, 4096, 8); !errors.Is(err, ErrClosed) {
		t.Errorf("after Close, got %v", err)
	}
}
