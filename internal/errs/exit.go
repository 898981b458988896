package errs

import "fmt"

// Exit is a kernel's request to end the job with that status.
type Exit int

func (e Exit) Error() string { return fmt.Sprintf("nvshmem_global_exit with status %d", int(e)) }
