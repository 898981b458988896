// Package fifo is a first-in, first-out queue for hot paths.
package fifo

import "slices"

// Queue stops allocating once it has grown. The zero value is empty.
type Queue[T any] struct {
	items []T
	first int
}

// Len is the number of items.
func (q *Queue[T]) Len() int { return len(q.items) - q.first }

// Push adds an item at the back.
func (q *Queue[T]) Push(item T) { *q.Grow() = item }

// Grow is Push for a zero item, which it returns as At does. Filling that in place saves a copy.
func (q *Queue[T]) Grow() *T {
	if len(q.items) == cap(q.items) {
		q.makeRoom()
	}
	q.items = q.items[:len(q.items)+1] // all beyond the items is zero
	return &q.items[len(q.items)-1]
}

func (q *Queue[T]) makeRoom() {
	if q.first <= len(q.items)/2 {
		q.items = slices.Grow(q.items, 1)
		return
	}
	n := copy(q.items, q.items[q.first:])
	clear(q.items[n:])
	q.items, q.first = q.items[:n], 0
}

// At is the item that i others precede. The pointer is valid until the next Push.
func (q *Queue[T]) At(i int) *T { return &q.items[q.first+i] }

// Pop removes the item at the front.
func (q *Queue[T]) Pop() (item T) {
	item, q.items[q.first] = q.items[q.first], item
	q.first++
	return item
}

// Drop is Pop without the copy.
func (q *Queue[T]) Drop() {
	var zero T
	q.items[q.first] = zero
	q.first++
}
