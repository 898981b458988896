package cudrv

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
)

func TestGPUSegmentsJoinUpAndOutliveTheirExporter(t *testing.T) {
	r := newRig(t)
	c := r.ctx
	own, err := c.Reserve(8 * Granule)
	must(t, err)
	alias, err := c.Reserve(Granule)
	must(t, errors.Join(err, c.Commit(own, Granule), c.Commit(own+Granule, Granule)))
	if !c.IsReserved(own+8*Granule-1) || c.IsReserved(1) {
		t.Error("IsReserved is wrong")
	}
	r.put(t, own+Granule, 1)
	r.put(t, own+Granule-rigSize/2, 2)
	r.expect(t, own+Granule-rigSize/2, 2)
	r.put(t, own+Granule, 3)

	fd, err := c.ExportSegment(own + Granule)
	must(t, err)
	must(t, errors.Join(c.ImportSegment(alias, Granule, fd), unix.Close(fd)))
	must(t, errors.Join(c.Decommit(own, Granule), c.Decommit(own+Granule, Granule), c.Unreserve(own, 8*Granule)))
	r.expect(t, alias, 3)

	if err := c.Decommit(own, Granule); !errors.Is(err, errs.ErrOutOfRange) {
		t.Errorf("a second Decommit gave %v", err)
	}
	must(t, errors.Join(c.Decommit(alias, Granule), c.Unreserve(alias, Granule)))
}
