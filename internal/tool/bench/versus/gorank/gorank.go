// Package gorank is the program that measures the sweep's cases through pkg/shmem. It follows the
// protocol of package sweep, with the method and the data of the programs in versus/programs/sweep.
package gorank

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/warprail/warprail/internal/tool/bench/versus/sweep"
	"github.com/warprail/warprail/pkg/shmem"
)

// Run is one rank, in a process that a launcher has started. The arguments are MEMORY FOLDER SECONDS
// REPEATS CASE..., and kernels is the text of operands.h. After an error the process must end, since
// closing the PE would wait for the other ranks.
func Run(ctx context.Context, args []string, kernels string, stdout io.Writer) error {
	if len(args) < 5 || (args[0] != sweep.Host && args[0] != sweep.Device) {
		return errors.New("the arguments are host or device, and then FOLDER SECONDS REPEATS CASE...; bench versus all gives them")
	}
	memory, folder := args[0], args[1]
	length, lengthErr := strconv.ParseFloat(args[2], 64)
	repeats, repeatsErr := strconv.Atoi(args[3])
	if err := errors.Join(lengthErr, repeatsErr); err != nil {
		return err
	}
	var cases []sweep.Case
	for _, argument := range args[4:] {
		c, err := sweep.ParseCase(argument, memory)
		if err != nil {
			return err
		}
		cases = append(cases, c)
	}

	pe, err := shmem.Open(ctx, shmem.Config{})
	if err != nil {
		return err
	}
	agreement, err := openAgreement(folder, pe.Rank(), pe.Size())
	if err != nil {
		return err
	}
	library, err := newLibrary(ctx, pe, cases, kernels)
	if err != nil {
		return err
	}
	if pe.Rank() != 0 {
		stdout = io.Discard
	}
	m := method{agreement: agreement, library: library, length: length, repeats: repeats, out: json.NewEncoder(stdout)}
	if err := m.run(ctx, cases); err != nil {
		return fmt.Errorf("PE %d: %w", pe.Rank(), err)
	}
	return errors.Join(pe.Close(), agreement.close())
}
