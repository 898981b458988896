// What the files that make the globals symmetric share. An int is 0 or an errno.
#ifndef WARPRAIL_GLOBALS_H_
#define WARPRAIL_GLOBALS_H_

#include "state.h"

#pragma GCC visibility push(hidden)

wr_globals wr_find_globals(void);

// Moves the globals to that place in the host heap's file, where the heap's reserve lies before
// them.
int wr_share_globals(int fd, int64_t reserve, int64_t offset);

// Between these two, a thread whose store finds the globals read-only repeats it until it succeeds.
// The globals must be writable again before the second.
void wr_begin_retrying_stores(const wr_globals* globals);
int wr_end_retrying_stores(void);

#pragma GCC visibility pop

#endif  // WARPRAIL_GLOBALS_H_
