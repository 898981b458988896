package ring

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/gdrcopytest"
	"github.com/warprail/warprail/internal/testkit/standin"
)

// tearing is device memory in which a kernel stores between the two halves of every read.
type tearing struct {
	slots       []Slot
	kernel      func()
	headerFirst bool
}

func (m *tearing) Read(dst []byte, offset uint64) {
	from := m.slots[offset/slotSize:][:uint64(len(dst))/slotSize]
	seen := append([]Slot{}, from...)
	m.kernel()
	for i := range seen {
		if m.headerFirst {
			seen[i].Value = from[i].Value
		} else {
			seen[i].Header = from[i].Header
		}
	}
	copy(dst, slotArray(seen).bytes())
}

func TestShadowNeverGivesATornSlot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 16
		first := uint64(rapid.IntRange(-40, 40).Draw(t, "tail"))
		memory := &tearing{slots: make([]Slot, size), headerFirst: rapid.Bool().Draw(t, "header first")}
		r := &Ring{state: new(hostState), slots: memory.slots, tail: first}
		r.shadow = &shadow{mapping: memory, slots: make([]Slot, size), known: first, size: leastRead}
		r.slots.clear(r.tail)
		r.shadow.slots.clear(r.tail)

		stored := map[uint64]Slot{}
		memory.kernel = func() {
			for _, ahead := range rapid.SliceOfN(rapid.Uint64Range(0, size-1), 0, 8).Draw(t, "stores") {
				ticket := r.tail + ahead
				if _, done := stored[ticket]; !done { // few values, so that many repeat a lap later
					stored[ticket] = Slot{Header: r.slots.lap(ticket) | ticket&0xffff, Value: rapid.Uint64Range(0, 2).Draw(t, "value")}
					*r.slots.at(ticket) = stored[ticket]
				}
			}
		}
		for range 60 {
			limit, pending := rapid.IntRange(1, 20).Draw(t, "limit"), r.slots.written(r.tail)
			slots := r.Peek(limit)
			if len(slots) > limit || pending && len(slots) == 0 {
				t.Fatalf("%d slots, at a limit of %d", len(slots), limit)
			}
			for i, s := range slots {
				if want, ok := stored[r.tail+uint64(i)]; !ok || s != want {
					t.Fatalf("slot %d is %+v, want %+v", i, s, want)
				}
			}
			r.Advance(len(slots) - rapid.IntRange(0, len(slots)).Draw(t, "left"))
		}
	})
}

func TestReadsOfDeviceMemoryFollowTheLoad(t *testing.T) {
	const commands = 20000
	library := gdrcopytest.Use(t)
	ring, err := New(t.Context(), newMemory(t), Options{Slots: DefaultSlots, Placement: config.QueueGDRCopy})
	if err != nil {
		t.Fatal(err)
	}
	r := rig{Ring: ring}
	for i := range uint64(commands) {
		*r.slots.at(r.tail + i) = Slot{Header: r.slots.lap(r.tail + i), Value: 1 + i}
	}
	store(&r.state.horizon, r.tail+commands+3*mostRead)
	if want := r.tail + commands; r.End() != want {
		t.Errorf("the end is %d, want %d", r.End(), want)
	}
	if reads := library.Reads(); reads > 6 {
		t.Errorf("finding the end took %d reads", reads)
	}

	before := library.BytesRead()
	r.discard()
	read := library.BytesRead() - before
	if r.Tail()-firstTicket != commands || library.Reads() > 50 || read > (commands+2*mostRead)*int(slotSize) {
		t.Errorf("%d commands took %d reads of %d bytes", r.Tail()-firstTicket, library.Reads(), read)
	}
	before = library.BytesRead()
	r.Peek(mostRead)
	if library.BytesRead()-before != 64 {
		t.Errorf("a look at an empty ring read %d bytes", library.BytesRead()-before)
	}
}

type unmanaged struct{ *standin.GPU }

func (unmanaged) AllocManaged(uint64) ([]byte, uint64, error) {
	return nil, 0, fmt.Errorf("%w: no concurrent access", errs.ErrNotSupported)
}

func TestAnUnavailablePlacementIsRefusedWithItsReason(t *testing.T) {
	t.Setenv(config.EnvLibGDRAPI, filepath.Join(t.TempDir(), "absent.so"))
	gpu := &standin.GPU{}
	m, err := device.NewMemory(unmanaged{gpu}, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	for placement, reason := range map[string]string{"managed": "no concurrent access", "gdrcopy": "install GDRCopy"} {
		_, err := New(t.Context(), m, Options{Slots: MinSlots, Placement: placement})
		if !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), placement+" queue") || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got %v, want %q", placement, err, reason)
		}
	}
	if _, err := New(t.Context(), m, Options{Slots: MinSlots, Placement: "fast"}); err == nil || !strings.Contains(err.Error(), "pinned, managed or gdrcopy") {
		t.Errorf("an unknown placement: got %v", err)
	}
	if err := m.Close(); err != nil || gpu.Live() != 0 {
		t.Errorf("%d resources are left: %v", gpu.Live(), err)
	}
}
