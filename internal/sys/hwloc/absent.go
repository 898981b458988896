//go:build nohwloc

package hwloc

import (
	"fmt"

	"github.com/warprail/warprail/internal/errs"
)

// Discover fails: this build has no hwloc.
func Discover(string) (*Object, error) {
	return nil, fmt.Errorf("hwloc is %w: this program was built with the tag nohwloc", errs.ErrNotSupported)
}
