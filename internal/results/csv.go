// Package results writes, reads and compares files of benchmark results.
package results

import (
	"encoding/csv"
	"fmt"
	"io"

	"github.com/warprail/warprail/internal/bench"
)

// CSV returns a function that writes rows to w as they come, the first under a header. All
// benchmarks have the same columns.
func CSV(w io.Writer) func(bench.Row) error {
	out := csv.NewWriter(w)
	started := false
	return func(r bench.Row) (err error) {
		header, cells := make([]string, len(columns)), make([]string, len(columns))
		for i, c := range columns {
			header[i] = c.name
			if cells[i], err = c.cell(&r); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		if started {
			return out.WriteAll([][]string{cells})
		}
		started = true
		return out.WriteAll([][]string{header, cells})
	}
}
