package shmem

import "context"

// prepareKernelTeam readies a team for kernels, before its members meet.
func (pe *PE) prepareKernelTeam(context.Context, *Team) error { return nil }
