//go:build nofabric

package rawfabric

import (
	"context"
	"time"

	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
)

var _, errAbsent = fabric.Version()

// WriteBandwidth reports that the build left libfabric out.
func (Side) WriteBandwidth(context.Context, int, int, int) (Timing, error) {
	return Timing{}, errAbsent
}

// WriteRate reports that the build left libfabric out.
func (Side) WriteRate(context.Context, int, int) (Timing, error) { return Timing{}, errAbsent }

// RoundTrip reports that the build left libfabric out.
func (Side) RoundTrip(context.Context, int, int) (Timing, error) { return Timing{}, errAbsent }

// Run reports that the build left libfabric out.
func (Loop) Run(context.Context, transport.Endpoint, transport.Region, transport.Key) (time.Duration, error) {
	return 0, errAbsent
}
