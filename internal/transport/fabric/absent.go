//go:build nofabric

package fabric

import (
	"fmt"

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
