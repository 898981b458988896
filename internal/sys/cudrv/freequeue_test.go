package cudrv

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
)

func TestDeferWaitsForLastRelease(t *testing.T) {
	var q freeQueue
	var ran []int
	failure := errors.New("failure")
	step := func(i int, err error) func() error {
		return func() error { ran = append(ran, i); return err }
	}
	if err := q.Defer(step(0, failure)); !errors.Is(err, failure) {
		t.Fatalf("with no hold: %v", err)
	}
	q.Hold()
	q.Hold()
	must(t, q.Defer(step(1, failure)))
	must(t, q.Defer(func() error { return q.Defer(step(3, nil)) }))
	must(t, q.Defer(step(2, nil)))
	must(t, q.Release())
	if len(ran) != 1 {
		t.Fatalf("ran %v under a hold", ran)
	}
	if err := q.Release(); !errors.Is(err, failure) || !slices.Equal(ran, []int{0, 1, 2, 3}) {
		t.Fatalf("the last Release ran %v and returned %v", ran, err)
	}
	if q.Release() == nil {
		t.Fatal("a Release without a Hold succeeded")
	}
}

func TestHoldInterruptsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q freeQueue
		finish, held, released := make(chan any), make(chan any, 1), make(chan error)
		second := false
		q.Hold()
		must(t, q.Defer(func() error { <-finish; return nil }))
		must(t, q.Defer(func() error { second = true; return nil }))
		go func() { released <- q.Release() }()
		synctest.Wait()
		go func() { q.Hold(); held <- nil }()
		synctest.Wait()
		if len(held) > 0 {
			t.Error("Hold returned during a free")
		}
		close(finish)
		<-held
		must(t, <-released)
		if second {
			t.Error("the queue went on under a new hold")
		}
		must(t, q.Release())
		if !second {
			t.Error("the rest of the queue was lost")
		}
	})
}
