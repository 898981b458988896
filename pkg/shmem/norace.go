//go:build !race

package shmem

func raceRelease() {}
func raceAcquire() {}
