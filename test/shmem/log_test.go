package shmem_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// hookHandler calls a function for every message.
type hookHandler func(slog.Record)

func (hookHandler) Enabled(context.Context, slog.Level) bool        { return true }
func (h hookHandler) Handle(_ context.Context, r slog.Record) error { h(r); return nil }
func (h hookHandler) WithAttrs([]slog.Attr) slog.Handler            { return h }
func (h hookHandler) WithGroup(string) slog.Handler                 { return h }

func TestLogHandlerMayCallThePEOrBlock(t *testing.T) {
	for _, blocks := range []bool{false, true} {
		t.Run(map[bool]string{false: "it calls Stats", true: "it blocks"}[blocks], func(t *testing.T) {
			t.Parallel()
			var first atomic.Pointer[shmem.PE]
			called := make(chan struct{}, 100)
			cfg, network := OverReorder(Small(), reorder.Options{})
			cfg.Logger = slog.New(hookHandler(func(slog.Record) {
				if pe := first.Load(); pe != nil {
					pe.Stats()
					called <- struct{}{}
					if blocks {
						<-t.Context().Done()
					}
				}
			}))
			met, done := NewBarrier(3), NewBarrier(3)
			RunJob(t, 3, cfg, func(pe *shmem.PE) {
				a := Must(shmem.Alloc[int64](t.Context(), pe, 1, shmem.Host))
				defer func() { done(); _ = pe.Close() }() // PE 2 is cut off, and cannot take its leave
				met()
				if pe.Rank() != 0 {
					return
				}
				first.Store(pe)
				network.Fail(2)
				_, err := a.G(t.Context(), 2, 0)
				ExpectError(err, shmem.ErrPeerLost, 2)
				<-called
				_ = pe.Acknowledge()
				Check(a.P(1, 0, 5))
				Check(pe.Quiet(t.Context()))
				Expect(Must(a.G(t.Context(), 1, 0)) == 5, "the put has not arrived")
			})
		})
	}
}
