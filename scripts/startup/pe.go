package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/warprail/warprail/pkg/shmem"
)

// What a process of a job does.
const (
	roleIdle     = "idle"     // nothing: the baseline
	roleTimed    = "timed"    // open, put to the next PE, pass a barrier, check, close
	roleMeasured = "measured" // the same, and then a put to every PE, with its footprint after each
)

type footprint struct{ KiB, Descriptors, Threads, Written int }

type footprints struct {
	Rank              int
	Started, AllPairs footprint
}

func act(ctx context.Context, role string) (err error) {
	if role == roleIdle {
		return nil
	}
	pe, err := shmem.Open(ctx, shmem.Config{GPU: "none"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pe.Close()) }()
	if err := greet(ctx, pe, 1); err != nil || role == roleTimed {
		return err
	}
	f := footprints{Rank: pe.Rank()}
	f.Started, err = look()
	if err != nil {
		return err
	}
	if err := greet(ctx, pe, pe.Size()-1); err != nil {
		return err
	}
	f.AllPairs, err = look()
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(os.Stdout).Encode(f), pe.Barrier(ctx))
}

func inOneProcess(ctx context.Context, transport string, n int) error {
	return shmem.Run(ctx, n, shmem.Config{Transport: transport, GPU: "none"}, func(pe *shmem.PE) error { return greet(ctx, pe, 1) })
}

// greet puts a word to each of the next PEs, and checks those that arrive.
func greet(ctx context.Context, pe *shmem.PE, peers int) error {
	me, n := pe.Rank(), pe.Size()
	box, err := shmem.Alloc[int](ctx, pe, max(peers, 1), shmem.Host)
	if err != nil {
		return err
	}
	for i := range peers {
		if err := box.P((me+1+i)%n, i, me+1); err != nil {
			return err
		}
	}
	if err := pe.Barrier(ctx); err != nil {
		return err
	}
	for i, got := range box.Local()[:peers] {
		if from := (me + n - 1 - i) % n; got != from+1 {
			return fmt.Errorf("PE %d received %d from PE %d, and expected %d", me, got, from, from+1)
		}
	}
	return nil
}

// look gives this process's footprint. Its memory is the proportional set size and the page tables.
func look() (footprint, error) {
	descriptors, err := os.ReadDir("/proc/self/fd")
	pss, err1 := field("/proc/self/smaps_rollup", "Pss")
	tables, err2 := field("/proc/self/status", "VmPTE")
	threads, err3 := field("/proc/self/status", "Threads")
	written, err4 := field("/proc/self/io", "wchar")
	return footprint{pss + tables, len(descriptors) - 1, threads, written}, errors.Join(err, err1, err2, err3, err4)
}

func field(path, name string) (n int, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	if _, err := fmt.Sscan(rest, &n); err != nil {
		return 0, fmt.Errorf("%s in %s: %w", name, path, err)
	}
	return n, nil
}
