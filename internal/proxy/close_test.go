package proxy_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/testkit/sim"
	"github.com/warprail/warprail/internal/transport"
)

var errStage = errors.New("this stage fails")

// failingEndpoint fails at one stage of an engine's start, and counts how often it is closed.
type failingEndpoint struct {
	transport.Endpoint
	stage  string
	closes int
}

func (f *failingEndpoint) errAt(stage string) error {
	if stage == f.stage {
		return errStage
	}
	return nil
}

func (f *failingEndpoint) Register(memory []byte) (transport.Region, error) {
	if err := f.errAt("register"); err != nil {
		return nil, err
	}
	return f.Endpoint.Register(memory)
}

func (f *failingEndpoint) Connect(address []byte) (transport.Peer, error) {
	peer, err := f.Endpoint.Connect(address)
	return peer, errors.Join(err, f.errAt("connect"))
}

func (f *failingEndpoint) Close() error {
	f.closes++
	return f.Endpoint.Close()
}

func TestAnEngineThatFailsToStartCanBeShutAndFreed(t *testing.T) {
	for _, stage := range []string{"register", "connect", "place"} {
		t.Run(stage, func(t *testing.T) {
			endpoint := &failingEndpoint{Endpoint: new(sim.Network).Open(sim.NewWorld(1).NewProcess()), stage: stage}
			e, err := proxy.New(context.Background(), proxy.Config{
				Size: 1, Endpoint: endpoint, Memory: must(device.NewMemory(nil, 0)), PeerTimeout: peerTimeout,
				Heaps: rma.Heaps{Host: device.Mapping{Bytes: make([]byte, heapSize)}}, Logger: slog.New(slog.DiscardHandler),
			})
			if err == nil {
				err = e.Start(proxy.Job{
					Endpoints: []rma.EndpointInfo{e.EndpointInfo()}, LocalPEs: 1, Connect: transport.Endpoint.Connect,
					Place: func(bool) (int, error) { return -1, endpoint.errAt("place") },
				})
			}
			if !errors.Is(err, errStage) {
				t.Fatalf("starting gave %v", err)
			}
			if err := errors.Join(e.Shut(nil), e.Free()); err != nil || endpoint.closes != 1 {
				t.Fatalf("closing gave %v, and closed the endpoint %d times", err, endpoint.closes)
			}
			if err := e.Quiet(context.Background()); !errors.Is(err, errs.ErrClosed) {
				t.Fatalf("a later call gave %v", err)
			}
		})
	}
}
