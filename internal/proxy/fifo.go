package proxy

// fifo is a queue that stops allocating once it has grown.
type fifo[T any] struct {
	items []T
	first int
}

func (f *fifo[T]) len() int { return len(f.items) - f.first }

func (f *fifo[T]) push(item T) {
	if len(f.items) == cap(f.items) && f.first > len(f.items)/2 {
		n := copy(f.items, f.items[f.first:])
		clear(f.items[n:])
		f.items, f.first = f.items[:n], 0
	}
	f.items = append(f.items, item)
}

// at is the item that i others precede.
func (f *fifo[T]) at(i int) *T { return &f.items[f.first+i] }

func (f *fifo[T]) pop() (item T) {
	item, f.items[f.first] = f.items[f.first], item
	f.first++
	return item
}
