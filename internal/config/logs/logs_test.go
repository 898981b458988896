package logs

import (
	"log/slog"
	"slices"
	"strings"
	"testing"
)

func TestEachCategoryHasItsLevel(t *testing.T) {
	levels := All(slog.LevelWarn)
	levels.Of[slices.Index(Categories[:], Transport)] = slog.LevelDebug
	var out strings.Builder
	logger := New(&out, levels).With("pe", 3)
	logger.Info("hidden")
	logger.Warn("plain")
	For(logger, Start).Info("hidden")
	For(logger, Transport).With("peer", 1).WithGroup("rail").Debug("chosen")
	For(nil, Stall).Error("hidden")
	got := out.String()
	if strings.Contains(got, "hidden") || !strings.Contains(got, "msg=plain pe=3\n") ||
		!strings.Contains(got, "msg=chosen pe=3 category=transport peer=1\n") {
		t.Fatalf("logged:\n%s", got)
	}
}
