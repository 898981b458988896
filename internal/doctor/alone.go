package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/launch"
	"github.com/warprail/warprail/internal/settings"
	"github.com/warprail/warprail/pkg/gpu"
)

// alone starts the PEs as processes, as a real job has them, and passes on their report.
func alone(ctx context.Context, o Options, emit func(*Report) error) error {
	if o.PEs < 0 || o.PEs > settings.MaxPEs {
		return fmt.Errorf("%w: %d PEs, where a job has 1 to %d", errs.ErrOutOfRange, o.PEs, settings.MaxPEs)
	}
	if o.PEs == 0 {
		o.PEs = max(2, countGPUs(o.Timeout))
	}
	var out bytes.Buffer
	ended := launch.Run(ctx, launch.Job{Size: o.PEs, Command: o.Command, Stdout: &out, Stderr: os.Stderr,
		Grace: max(patience(o.Timeout), launch.DefaultGrace)})
	report := new(Report)
	if err := json.NewDecoder(&out).Decode(report); err != nil {
		report = failed(o.PEs, finding(Failure, "job", "the PEs gave no report: "+cmp.Or(ended, err).Error(),
			"read their messages above, and run `warprail info`"))
	} else if exit, ok := errors.AsType[*launch.ExitError](ended); ended != nil && (report.Healthy || ok && exit.Status != 1) {
		report.conclude(append(report.Findings, finding(Failure, "job", ended.Error(), "read its messages above, and the kernel log")))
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
