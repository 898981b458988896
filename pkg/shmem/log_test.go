package shmem

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/testkit/reorder"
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
			var first atomic.Pointer[PE]
			called := make(chan struct{}, 100)
			cfg, network := overReorder(small(), reorder.Options{})
			cfg.Logger = slog.New(hookHandler(func(slog.Record) {
				if pe := first.Load(); pe != nil {
					pe.Stats()
					called <- struct{}{}
					if blocks {
						<-t.Context().Done()
					}
				}
			}))
			met, done := kernelMeeting(3), kernelMeeting(3)
			run(t, 3, cfg, func(pe *PE) {
				a := must(Alloc[int64](t.Context(), pe, 1, Host))
				defer func() { done(); _ = pe.Close() }() // PE 2 is cut off, and cannot take its leave
				met()
				if pe.Rank() != 0 {
					return
				}
				first.Store(pe)
				network.Fail(2)
				_, err := a.G(t.Context(), 2, 0)
				expectError(err, ErrPeerLost, 2)
				<-called
				_ = pe.Acknowledge()
				check(a.P(1, 0, 5))
				check(pe.Quiet(t.Context()))
				expect(must(a.G(t.Context(), 1, 0)) == 5, "the put has not arrived")
			})
		})
	}
}
