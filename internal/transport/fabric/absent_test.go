//go:build nofabric

package fabric_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport/fabric"
)

func TestLeftOut(t *testing.T) {
	_, err := fabric.Open(fabric.Config{Provider: "tcp"})
	if !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), "nofabric") {
		t.Errorf("got %v, want ErrNotSupported naming the tag", err)
	}
}
