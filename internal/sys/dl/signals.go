package dl

/*
#include <signal.h>

// Guarded by signalsMu.
static struct sigaction wr_dl_saved[NSIG];

static void wr_dl_save_handler(int number) { sigaction(number, NULL, &wr_dl_saved[number]); }
static void wr_dl_restore_handler(int number) { sigaction(number, &wr_dl_saved[number], NULL); }
*/
import "C"

import (
	"sync"
	"syscall"
)

// signalsMu keeps one call from saving the handlers that another's library has just installed.
var signalsMu sync.Mutex

// KeepSignals runs f, and then restores the process's handlers of the given signals, flags included.
// Some libraries install their own as they start, which breaks Go's. f must not call KeepSignals.
func KeepSignals(signals []syscall.Signal, f func()) {
	signalsMu.Lock()
	defer signalsMu.Unlock()
	for _, signal := range signals {
		C.wr_dl_save_handler(C.int(signal))
	}
	defer func() {
		for _, signal := range signals {
			C.wr_dl_restore_handler(C.int(signal))
		}
	}()
	f()
}
