// Package logs sorts warprail's log messages into categories, each with a level of its own.
package logs

import (
	"context"
	"io"
	"log/slog"
	"slices"
)

// Key is the attribute that holds a message's category.
const Key = "category"

// The categories.
const (
	Start     = "start"     // joining the job, and placing the PE
	Transport = "transport" // the choice of paths, NICs and rails
	Memory    = "memory"    // heaps and their registration
	Proxy     = "proxy"     // the proxy's work
	Failure   = "failure"   // lost peers and failed operations
	Stall     = "stall"     // stall reports
)

// Categories lists every category.
var Categories = [...]string{Start, Transport, Memory, Proxy, Failure, Stall}

// For returns a logger whose messages belong to the category. A nil logger discards them.
// Give it a logger that has no category yet, or the messages will carry both.
func For(logger *slog.Logger, category string) *slog.Logger {
	if logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	return logger.With(Key, category)
}

// Levels holds the least severe level that is logged.
type Levels struct {
	Other slog.Level                  // for messages without a category
	Of    [len(Categories)]slog.Level // in the order of Categories
}

// All gives every message one level.
func All(level slog.Level) Levels {
	l := Levels{Other: level}
	for i := range l.Of {
		l.Of[i] = level
	}
	return l
}

// New returns a logger that writes text to w.
func New(w io.Writer, levels Levels) *slog.Logger {
	return slog.New(filter{slog.NewTextHandler(w, nil), levels, levels.Other})
}

// filter is a handler whose level is that of the last category among its attributes.
type filter struct {
	slog.Handler
	levels Levels
	level  slog.Level
}

func (f filter) Enabled(_ context.Context, level slog.Level) bool { return level >= f.level }

func (f filter) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		if i := slices.Index(Categories[:], a.Value.String()); a.Key == Key && i >= 0 {
			f.level = f.levels.Of[i]
		}
	}
	f.Handler = f.Handler.WithAttrs(attrs)
	return f
}

func (f filter) WithGroup(name string) slog.Handler {
	f.Handler = f.Handler.WithGroup(name)
	return f
}
