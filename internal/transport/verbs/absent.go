//go:build noverbs

package verbs

import (
	"fmt"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

var errAbsent = fmt.Errorf("verbs is %w: this program was built with the noverbs tag", errs.ErrNotSupported)

// Open fails with errs.ErrNotSupported in this build.
func Open(Config) (transport.Endpoint, error) { return nil, errAbsent }

// Devices fails with errs.ErrNotSupported in this build.
func Devices(Config) ([]transport.Info, error) { return nil, errAbsent }
