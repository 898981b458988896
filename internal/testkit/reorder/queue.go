package reorder

import (
	"container/heap"
	"time"
)

type event struct {
	due      time.Duration
	sequence uint64 // breaks ties
	flight   *flight
}

// queue is a heap of events, earliest first.
type queue []event

func (q *queue) Len() int      { return len(*q) }
func (q *queue) Swap(i, j int) { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }

func (q *queue) Less(i, j int) bool {
	a, b := &(*q)[i], &(*q)[j]
	return a.due < b.due || a.due == b.due && a.sequence < b.sequence
}

// Push and Pop only resize: an event passed through an interface would be allocated.
func (q *queue) Push(any) {}

func (q *queue) Pop() any {
	*q = (*q)[:len(*q)-1]
	return nil
}

func (q *queue) push(e event) {
	*q = append(*q, e)
	heap.Push(q, nil)
}

func (q *queue) ready(now time.Duration) bool { return len(*q) > 0 && (*q)[0].due <= now }

func (q *queue) pop() *flight {
	f := (*q)[0].flight
	heap.Pop(q)
	return f
}
