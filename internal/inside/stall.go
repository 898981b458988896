package inside

import "time"

// ReportLongWait is set by pkg/shmem. It takes a *shmem.PE on which a wait has lasted for waited. If
// that is at least after, it has every PE log a stall report, unless there was one lately. It may be
// called as often as is convenient.
var ReportLongWait func(pe any, waited, after time.Duration)
