//go:build !nofabric

package fabric_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

func TestWriteParts(t *testing.T) {
	need(t, "tcp")
	parties := connected(t, "tcp", 2, 10)
	a, b := parties[0], parties[1]
	copy(a.memory, "0123456789")
	copy(b.memory, "..........")
	writer, op := a.Endpoint.(transport.PartWriter), a.writeTo(1, b.region.Key())

	from, to := []transport.Part{{Offset: 6, Length: 2}, {Offset: 0, Length: 3}}, []transport.Part{{Offset: 9, Length: 1}, {Offset: 2, Length: 4}}
	for name, bad := range map[string][]transport.Part{
		"none": nil, "unequal": to[:1], "outside": {{Offset: 6, Length: 5}}, "too many": slices.Repeat(to[:1], 5),
	} {
		if n, err := writer.WriteParts(&op, from, bad); n != 0 || !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("%s: %d accepted, error %v", name, n, err)
		}
	}
	done := make([]transport.Completion, 1)
	for start, posted, ended := time.Now(), 0, 0; ended == 0 && time.Since(start) < 10*time.Second; {
		var err error
		if posted == 0 {
			posted, err = writer.WriteParts(&op, from, to)
			must(t, err)
		}
		_, err = b.Poll(nil)
		must(t, err)
		ended, err = a.Poll(done)
		must(t, errors.Join(err, done[0].Err))
	}
	if got := string(b.memory); got != "..7012...6" {
		t.Errorf("the target holds %q", got)
	}
}
