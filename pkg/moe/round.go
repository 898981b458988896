package moe

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// Memory is a *gpu.Buffer or a *shmem.Array.
type Memory[T any] interface {
	gpu.Arg
	Len() int
	CopyIn(index int, src []T) error
}

// The halves that a kernel is asked for.
const (
	send int32 = 1 << iota
	receive
)

// Dispatch queues the sending of n tokens, and the receiving of every PE's. Each token is a row of
// Hidden values, and has a row of TopK experts, where -1 is none. A token crosses to a PE once, and has
// one row with an expert however often it names that one. n may be 0, and the memory is then ignored.
//
// A call that returns an error has queued nothing. An expert that does not exist is left out, makes its
// token's sum NaN, and is reported by Wait.
func (x *Exchange) Dispatch(s *gpu.Stream, tokens Memory[shmem.BFloat16], experts Memory[int32], n int) error {
	return queue(x, s, "dispatch", send|receive, tokens, experts, n)
}

// DispatchSend is the first half of Dispatch. It waits for no other PE, and its inputs may change after it.
func (x *Exchange) DispatchSend(s *gpu.Stream, tokens Memory[shmem.BFloat16], experts Memory[int32], n int) error {
	return queue(x, s, "dispatch", send, tokens, experts, n)
}

// DispatchReceive is the second half of Dispatch.
func (x *Exchange) DispatchReceive(s *gpu.Stream) error {
	return queue[int32](x, s, "dispatch", receive, nil, nil, 0)
}

// Combine queues the return of Outputs, and fills a row of sums for each of the n tokens that Dispatch
// was given. That is the sum of its experts' outputs times its row of TopK weights, added in float32 in
// the order of its choices and then rounded. So the result is the same on every run and every transport.
func (x *Exchange) Combine(s *gpu.Stream, sums Memory[shmem.BFloat16], weights Memory[float32], n int) error {
	return queue(x, s, "combine", send|receive, sums, weights, n)
}

// CombineSend is the first half of Combine. It waits for no other PE.
func (x *Exchange) CombineSend(s *gpu.Stream) error {
	return queue[float32](x, s, "combine", send, nil, nil, 0)
}

// CombineReceive is the second half of Combine.
func (x *Exchange) CombineReceive(s *gpu.Stream, sums Memory[shmem.BFloat16], weights Memory[float32], n int) error {
	return queue(x, s, "combine", receive, sums, weights, n)
}

func queue[T any](x *Exchange, s *gpu.Stream, kernel string, halves int32, rows Memory[shmem.BFloat16], choices Memory[T], n int) error {
	if x.ended != nil {
		return fmt.Errorf("%s: %w", kernel, x.ended)
	}
	if n < 0 || n > x.cfg.MaxTokens {
		return fmt.Errorf("%s: %w: %d tokens, and MaxTokens is %d", kernel, shmem.ErrOutOfRange, n, x.cfg.MaxTokens)
	}
	rowsAt, rowsErr := operand(x, rows, n, x.cfg.Hidden, 16)
	choicesAt, choicesErr := operand(x, choices, n, x.cfg.TopK, 4)
	if err := errors.Join(rowsErr, choicesErr); err != nil {
		return fmt.Errorf("%s: %w", kernel, err)
	}
	return x.program.launch(kernel, s, x.Blocks(), x, halves, rowsAt, choicesAt, int32(n))
}

// operand returns the address of n rows of that width.
func operand[T any](x *Exchange, m Memory[T], n, width int, align uint64) (uint64, error) {
	if n == 0 {
		return 0, nil
	}
	have := 0
	if m != nil && !reflect.ValueOf(m).IsZero() {
		have = m.Len()
	}
	if have < n*width {
		return 0, fmt.Errorf("%w: %d tokens need %d elements of %T, and there are %d", shmem.ErrOutOfRange, n, n*width, *new(T), have)
	}
	address, err := x.addressOf(m)
	if err == nil && address%align != 0 {
		err = fmt.Errorf("%w: the elements of %T at %#x are not aligned to %d bytes", shmem.ErrOutOfRange, *new(T), address, align)
	}
	return address, err
}

// Wait synchronises a stream and quiets the PE, and reports what has gone wrong since the last Wait,
// also in the caller's own kernels' calls. An error that has interrupted a round, such as
// ErrPeerLost, also matches ErrClosed, and the exchange can then only be closed. After any other it still works.
func (x *Exchange) Wait(ctx context.Context, s *gpu.Stream) error {
	if s == nil {
		return fmt.Errorf("%w: the stream is nil", shmem.ErrOutOfRange)
	}
	if err := s.Synchronize(ctx); err != nil {
		return err
	}
	err := x.pe.Quiet(ctx)
	if x.ended != nil || errors.Is(err, shmem.ErrClosed) {
		return errors.Join(err, x.ended)
	}
	return errors.Join(err, x.explain(atomic.SwapUint64(&x.errorWord.Local()[0], 0), err))
}

// The values of ErrorCode in moe/exchange.cuh.
const (
	badCount = iota + 1
	badExpert
	badPointer
	badOrder
	badGrid
	otherCount
	broken
)

var halfNames = [...]string{"a dispatch's send", "a dispatch's receive", "a combine's send", "a combine's receive"}

// explain turns the error word, as a kernel has left it, into an error. sticky is the PE's own error.
func (x *Exchange) explain(report uint64, sticky error) error {
	token, value := int(report>>8&(1<<24-1)), int(int32(report>>32))
	var text string
	switch report & 0xff {
	case badCount:
		text = fmt.Sprintf("%d tokens were dispatched, and MaxTokens is %d; none was sent", value, x.cfg.MaxTokens)
	case badExpert:
		text = fmt.Sprintf("token %d has chosen expert %d of %d", token, value, x.cfg.Experts)
	case badPointer:
		text = "a pointer is null, or is not aligned"
	case badOrder:
		text = fmt.Sprintf("%s was called where %s was due, and did nothing", halfNames[token%4], halfNames[value%4])
	case badGrid:
		text = fmt.Sprintf("a grid of %d blocks called; it needs %d or more in one dimension, of the threads that its Scratch names", value, x.Blocks())
	case otherCount:
		text = fmt.Sprintf("a combine of %d tokens followed a dispatch of %d, and stored nothing", value, token)
	case broken:
		if value >= 0 {
			sticky = &shmem.PeerError{Rank: value, Err: shmem.ErrPeerLost}
		}
		x.ended = errors.Join(fmt.Errorf("the expert exchange was interrupted, and can only be %w", shmem.ErrClosed), sticky)
		return x.ended
	default:
		return nil
	}
	return fmt.Errorf("expert exchange on PE %d: %w: %s", x.pe.Rank(), shmem.ErrOutOfRange, text)
}
