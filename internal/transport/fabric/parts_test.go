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
	t.Run("Write", func(t *testing.T) { testWriteParts(t, transport.Write, nil) })
	t.Run("WriteImm", func(t *testing.T) {
		testWriteParts(t, transport.WriteImm, []transport.Completion{{Kind: transport.Notice, Imm: 0xfedcba98}})
	})
}

func testWriteParts(t *testing.T, kind transport.Kind, want []transport.Completion) {
	parties := connected(t, "tcp", 2, 10)
	a, b := parties[0], parties[1]
	copy(a.memory, "0123456789")
	copy(b.memory, "..........")
	writer, op := a.Endpoint.(transport.PartWriter), a.writeTo(1, b.region.Key())
	op.Kind, op.Imm = kind, 0xfedcba98

	from, to := []transport.Part{{Offset: 6, Length: 2}, {Offset: 0, Length: 3}}, []transport.Part{{Offset: 9, Length: 1}, {Offset: 2, Length: 4}}
	for name, bad := range map[string][]transport.Part{
		"none": nil, "unequal": to[:1], "outside": {{Offset: 6, Length: 5}}, "too many": slices.Repeat(to[:1], 5),
	} {
		if n, err := writer.WriteParts(&op, from, bad); n != 0 || !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("%s: %d accepted, error %v", name, n, err)
		}
	}
	done := make([]transport.Completion, 1)
	var notices []transport.Completion
	for start, posted, ended := time.Now(), 0, 0; ended == 0 && time.Since(start) < 10*time.Second; {
		if posted == 0 {
			var err error
			posted, err = writer.WriteParts(&op, from, to)
			must(t, err)
		}
		n, err := b.Poll(done)
		must(t, err)
		notices = append(notices, done[:n]...)
		if n > 0 && string(b.memory) != "..7012...6" {
			t.Errorf("at the notice, the target holds %q", b.memory)
		}
		ended, err = a.Poll(done)
		must(t, errors.Join(err, done[0].Err))
	}
	if got := string(b.memory); got != "..7012...6" {
		t.Errorf("the target holds %q", got)
	}
	if !slices.Equal(notices, want) {
		t.Errorf("the target saw %+v, want %+v", notices, want)
	}
}
