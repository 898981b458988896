// Package memlock explains failures that the limit on locked memory causes.
package memlock

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Explain adds the limit, the need and the remedy to err, if the limit may be its cause.
// need is how many bytes the endpoint has asked to be locked, in all.
func Explain(err error, need uint64) error {
	var limit unix.Rlimit
	if !errors.Is(err, unix.ENOMEM) && !errors.Is(err, unix.EPERM) ||
		unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return err
	}
	return fmt.Errorf("%w; the locked-memory limit is %d KiB, and this endpoint alone needs %d KiB: raise it with "+
		"`ulimit -l unlimited` (systemd: LimitMEMLOCK=infinity; Docker: --ulimit memlock=-1)",
		err, limit.Cur>>10, (need+1023)>>10)
}
