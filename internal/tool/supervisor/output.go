package supervisor

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// maxLine is how much of an unfinished line is held back for its end.
const maxLine = 1 << 20

// output merges the ranks' standard output and standard error into this process's.
type output struct {
	sinks   map[int]*sink // by descriptor
	copiers errgroup.Group
}

func newOutput() *output {
	stdout, stderr := &sink{w: os.Stdout}, &sink{w: os.Stderr}
	outInfo, outErr := os.Stdout.Stat()
	errInfo, errErr := os.Stderr.Stat()
	if outErr == nil && errErr == nil && os.SameFile(outInfo, errInfo) {
		stderr = stdout
	}
	return &output{sinks: map[int]*sink{1: stdout, 2: stderr}}
}

// pipe returns a file whose lines go to the descriptor fd. If that stops taking them, so does the
// file, and the rank meets a broken pipe as it would without a launcher.
func (o *output) pipe(fd int) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o.copiers.Go(func() error {
		defer func() { _ = r.Close() }()
		if err := o.sinks[fd].copyLines(r); !errors.Is(err, syscall.EPIPE) {
			return err
		}
		return nil
	})
	return w, nil
}

// wait returns when every pipe is closed and emptied.
func (o *output) wait() error { return o.copiers.Wait() }

// sink is a destination that many sources share.
type sink struct {
	mu      sync.Mutex
	w       io.Writer
	midLine io.Reader // the source whose line is unfinished, if any
}

func (s *sink) copyLines(source io.Reader) error {
	var held []byte
	chunk := make([]byte, 16<<10)
	for {
		n, readErr := source.Read(chunk)
		ready := 0
		if last := bytes.LastIndexByte(chunk[:n], '\n'); last >= 0 {
			ready = len(held) + last + 1
		}
		held = append(held, chunk[:n]...)
		if readErr != nil || len(held)-ready >= maxLine {
			ready = len(held)
		}
		if ready > 0 {
			if err := s.write(source, held[:ready]); err != nil {
				return err
			}
			held = append(held[:0], held[ready:]...)
		}
		if readErr != nil {
			return nil
		}
	}
}

// write begins a new line rather than continue that of another source.
func (s *sink) write(source io.Reader, text []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.midLine != nil && s.midLine != source {
		text = append([]byte{'\n'}, text...)
	}
	s.midLine = source
	if text[len(text)-1] == '\n' {
		s.midLine = nil
	}
	_, err := s.w.Write(text)
	return err
}
