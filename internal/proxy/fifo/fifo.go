// Package fifo is a first-in, first-out queue for hot paths.
package fifo

// Queue stops allocating once it has grown. The zero value is empty.
type Queue[T any] struct {
	items []T
	first int
}

// Len is the number of items.
func (q *Queue[T]) Len() int { return len(q.items) - q.first }

// Push adds an item at the back.
func (q *Queue[T]) Push(item T) {
	if len(q.items) == cap(q.items) && q.first > len(q.items)/2 {
		n := copy(q.items, q.items[q.first:])
		clear(q.items[n:])
		q.items, q.first = q.items[:n], 0
	}
	q.items = append(q.items, item)
}

// At is the item that i others precede. The pointer is valid until the next Push.
func (q *Queue[T]) At(i int) *T { return &q.items[q.first+i] }

// Pop removes the item at the front.
func (q *Queue[T]) Pop() (item T) {
	item, q.items[q.first] = q.items[q.first], item
	q.first++
	return item
}
