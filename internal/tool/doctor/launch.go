package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/supervisor"
	"github.com/warprail/warprail/pkg/gpu"
)

// launchJob is for a doctor without a launcher. It starts the PEs as processes, as a real job has them,
// and passes on their report.
func launchJob(ctx context.Context, o Options, emit func(*Report) error) error {
	if o.PEs < 0 || o.PEs > config.MaxPEs {
		return fmt.Errorf("%w: %d PEs, where a job has 1 to %d", errs.ErrOutOfRange, o.PEs, config.MaxPEs)
	}
	if o.PEs == 0 {
		o.PEs = max(2, countGPUs(o.Timeout))
	}
	out, in := io.Pipe()
	grace, over := max(peerTimeout(o.Timeout), supervisor.DefaultGrace), make(chan error, 1)
	go func() {
		over <- errors.Join(supervisor.Run(ctx, supervisor.Job{Size: o.PEs, Command: o.Command, Stdout: in, Stderr: os.Stderr, Grace: grace}), in.Close())
	}()
	report := new(Report)
	err := json.NewDecoder(out).Decode(report)
	go func() { _, _ = io.Copy(io.Discard, out) }() // until the job ends
	var ended error
	select {
	case ended = <-over:
	case <-time.After(grace + o.Timeout):
		ended = errors.New("a PE has not ended, and may be stuck in a driver")
	}
	if err != nil {
		report = failedReport(o.PEs, finding(Failure, "job", "the PEs gave no report: "+cmp.Or(ended, err).Error(),
			"read their messages above, and run `warprail info`"))
	} else if _, ok := errors.AsType[*supervisor.ExitError](ended); ended != nil && (report.Healthy || !ok) {
		report.setFindings(append(report.Findings, finding(Failure, "job", ended.Error(), "read its messages above, and the kernel log")))
	}
	return publish(report, emit)
}

// countGPUs gives 0 if the driver fails or hangs, which the PEs then report.
func countGPUs(limit time.Duration) int {
	counted := make(chan int, 1)
	go func() {
		devices, _ := gpu.Devices()
		counted <- len(devices)
	}()
	select {
	case n := <-counted:
		return n
	case <-time.After(limit):
		return 0
	}
}
