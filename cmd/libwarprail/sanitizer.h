// ThreadSanitizer watches the libc calls of every library, but cannot see Go's locks. So it would
// take all that Go does through libfabric or the CUDA driver for races. These two have it leave the
// calling thread's memory accesses out. They nest, and do nothing in a program without it.
#ifndef WARPRAIL_SANITIZER_H_
#define WARPRAIL_SANITIZER_H_

#include <stddef.h>

// Its runtime has these, and each covers reads too.
__attribute__((weak)) void AnnotateIgnoreWritesBegin(const char* file, int line);
__attribute__((weak)) void AnnotateIgnoreWritesEnd(const char* file, int line);

static inline void wr_suspend_race_checks(void) {
  if (AnnotateIgnoreWritesBegin != NULL) AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
}

static inline void wr_resume_race_checks(void) {
  if (AnnotateIgnoreWritesEnd != NULL) AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

#endif  // WARPRAIL_SANITIZER_H_
