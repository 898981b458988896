package gpu

import (
	"errors"
	"testing"
)

func TestGPUBasicGraph(t *testing.T) {
	r := newRig(t)
	out := newBuffer[int32](r, 2)
	fill := func(value int32) error {
		return r.kernel("fill").Launch(r.stream, Shape{Grid: 1, Block: 2}, out, int8(0), value)
	}
	refused := errors.New("refused")
	_, err := r.stream.Capture(func() error { return errors.Join(fill(5), refused) })
	wantError(t, err, refused, "capture a graph")

	g, err := r.stream.Capture(func() error { return fill(7) })
	must(t, err)
	must(t, r.stream.Synchronize(t.Context()))
	wantContents(t, out, 0, 0)
	for _, s := range []*Stream{r.stream, r.newStream()} {
		must(t, out.CopyIn(0, []int32{0, 0}))
		must(t, g.Launch(s))
		must(t, s.Synchronize(t.Context()))
		wantContents(t, out, 7, 8)
	}
	wantError(t, g.Launch(nil), nil, "stream is nil")
	must(t, errors.Join(g.Close(), g.Close()))
	wantError(t, g.Launch(r.stream), ErrClosed, "graph")
}
