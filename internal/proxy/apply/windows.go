package apply

import (
	"errors"
	"slices"
	"sort"
	"sync"

	"github.com/warprail/warprail/internal/sys/gdrcopy"
)

// Windows is GDRCopy's mappings of a device heap, one for each segment that it could map. Its exported
// methods are safe for concurrent use. The others need its mutex.
type Windows struct {
	mu       sync.Mutex
	all      []window           // by offset
	unfenced []*gdrcopy.Mapping // those with writes that may be unseen
}

type window struct {
	*gdrcopy.Mapping
	start, end uint64
}

// Map adds a window onto the segment at an offset of the heap that starts at base.
func (w *Windows) Map(base, offset, size uint64) error {
	mapping, err := gdrcopy.Map(base+offset, size)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.all = slices.Insert(w.all, w.search(offset), window{mapping, offset, offset + size})
	return nil
}

// Unmap removes the window of the segment at an offset, if it has one.
func (w *Windows) Unmap(offset uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.covers(offset, 1) {
		return nil
	}
	i := w.search(offset)
	mapping := w.all[i].Mapping
	w.all = slices.Delete(w.all, i, i+1)
	w.forgetWrites(mapping)
	return mapping.Close()
}

// Close removes every window. It must come before the heap's memory is released.
func (w *Windows) Close() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fence()
	for _, window := range w.all {
		err = errors.Join(err, window.Close())
	}
	w.all, w.unfenced = nil, nil
	return err
}

// search returns the index of the first window that ends past an offset.
func (w *Windows) search(offset uint64) int {
	return sort.Search(len(w.all), func(i int) bool { return w.all[i].end > offset })
}

// covers reports whether one window shows all of n bytes at an offset.
func (w *Windows) covers(offset, n uint64) bool {
	i := w.search(offset)
	return i < len(w.all) && w.all[i].start <= offset && n <= w.all[i].end-offset
}

// write stores data that one window covers. It may stay unseen until fence.
func (w *Windows) write(offset uint64, data []byte) {
	in := &w.all[w.search(offset)]
	in.Write(offset-in.start, data)
	if !slices.Contains(w.unfenced, in.Mapping) {
		w.unfenced = append(w.unfenced, in.Mapping)
	}
}

// read fills dst from one window. It is a fence too, since a read cannot pass that window's earlier writes.
func (w *Windows) read(dst []byte, offset uint64) {
	in := &w.all[w.search(offset)]
	w.forgetWrites(in.Mapping)
	w.fence()
	in.Read(dst, offset-in.start)
}

// fence returns once all earlier writes are in device memory.
func (w *Windows) fence() {
	for _, mapping := range w.unfenced {
		mapping.Fence()
	}
	w.unfenced = w.unfenced[:0]
}

func (w *Windows) forgetWrites(mapping *gdrcopy.Mapping) {
	w.unfenced = slices.DeleteFunc(w.unfenced, func(other *gdrcopy.Mapping) bool { return other == mapping })
}
