package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// result is the first column of the table. Only failed makes the run fail.
type result string

const (
	passed  result = "pass"
	failed  result = "FAIL"
	skipped result = "skip"
	warned  result = "warn" // tests failed with the GPU hidden, and so ran again with it
)

// row is one line of the table.
type row struct {
	result      result
	took        time.Duration
	title, note string
}

func (r row) String() string {
	text := fmt.Sprintf("%s %4.0fs  %s", r.result, r.took.Seconds(), r.title)
	if r.note != "" {
		text += " (" + r.note + ")"
	}
	return text
}

// report holds the table, and writes the terminal's lines and the logs. It is safe for concurrent use.
type report struct {
	folder string
	out    io.Writer
	start  time.Time

	mu      sync.Mutex
	rows    []row
	started map[string]bool // the files that this run has written to
	err     error           // the first failure to write
}

// newReport makes the folder for the logs, which is a temporary one if none is named.
func newReport(folder string, out io.Writer) (_ *report, err error) {
	if folder == "" {
		folder, err = os.MkdirTemp("", "warprail-logs.")
	} else {
		err = os.MkdirAll(folder, 0o777)
	}
	return &report{folder: folder, out: out, start: time.Now(), started: map[string]bool{}}, err
}

func (r *report) print(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, err := fmt.Fprintln(r.out, text)
	r.err = cmp.Or(r.err, err)
}

// write appends to a file of the log folder. The first call replaces what an earlier run left.
func (r *report) write(name, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if !r.started[name] {
		flags |= os.O_TRUNC
	}
	r.started[name] = true
	file, err := os.OpenFile(filepath.Join(r.folder, name), flags, 0o666)
	if err == nil {
		_, err = file.WriteString(text)
		err = errors.Join(err, file.Close())
	}
	r.err = cmp.Or(r.err, err)
}

func (r *report) log(c command, output string) {
	r.write(c.step+".log", "== "+c.title()+"\n"+output)
}

// add puts a row in the table. It is printed and stored at once, in case the runner is killed.
func (r *report) add(entry row) {
	r.print(entry.String())
	r.write("summary.txt", entry.String()+"\n")
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rows = append(r.rows, entry)
}

// finish prints the table, with the failures last. It returns errFailed if there are any.
func (r *report) finish() error {
	if len(r.rows) == 0 {
		return errors.New("nothing was selected")
	}
	var others, failures []string
	for _, entry := range r.rows {
		if entry.result == failed {
			failures = append(failures, entry.String())
		} else {
			others = append(others, entry.String())
		}
	}
	total := fmt.Sprintf("%d of %d failed, in %.0fs; the logs are in %s", len(failures), len(r.rows), time.Since(r.start).Seconds(), r.folder)
	r.print("\n" + strings.Join(append(append(others, failures...), total), "\n"))
	r.write("summary.txt", total+"\n")
	if r.err == nil && len(failures) > 0 {
		return errFailed
	}
	return r.err
}
