//go:build nofabric

package fabric

import (
	"context"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

var errAbsent = fmt.Errorf("libfabric is %w: this program was built with the nofabric tag", errs.ErrNotSupported)

// Version reports that the build left libfabric out.
func Version() (string, error) { return "", errAbsent }

// Open reports that the build left libfabric out.
func Open(Config) (transport.Endpoint, error) { return nil, errAbsent }

// Devices reports that the build left libfabric out.
func Devices(Config) ([]transport.Info, error) { return nil, errAbsent }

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
