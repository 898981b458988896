// Makes the executable's globals symmetric, by moving their pages into the host heap's file. They
// keep their addresses. A forked child gets a copy of its own, as it would without the library.
//
// While the globals are read-only, this thread must not store to them. A sanitizer that is linked
// into the executable keeps its state there, so the calls in between do not go through libc.
#define _GNU_SOURCE
#include "globals.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static pthread_mutex_t moving = PTHREAD_MUTEX_INITIALIZER;
static wr_globals globals;  // all of the below is under `moving`
static bool shared;         // some segments are in a file
static int file = -1;       // the file that holds every segment, if one does
static off_t file_offset;
static off_t reserve_offset;
static char* childs_copy;

// Copies part of a segment to its place in `to`. It leaves out zeros, so that untouched pages take
// no memory.
static void copy_words(char* to, const wr_segment* segment, size_t from, size_t end) {
  const volatile uint64_t* source = (const volatile uint64_t*)segment->pages.base;
  uint64_t* dest = (uint64_t*)(to + segment->offset);
  for (size_t i = from / 8; i < end / 8; i++) {
    const uint64_t word = source[i];
    if (word != 0) dest[i] = word;
  }
}

static off_t seek(off_t at, int whence) { return syscall(SYS_lseek, file, at, whence); }

// Copies a segment to its place in `to`. It skips the file's holes, since reading one would fill
// it.
static void copy_segment(char* to, const wr_segment* segment) {
  if (file < 0) return copy_words(to, segment, 0, segment->pages.size);
  const off_t start = file_offset + (off_t)segment->offset,
              end = start + (off_t)segment->pages.size;
  for (off_t at = start; (at = seek(at, SEEK_DATA)) >= 0 && at < end;) {
    off_t hole = seek(at, SEEK_HOLE);
    hole = hole < 0 || hole > end ? end : hole;
    copy_words(to, segment, (size_t)(at - start), (size_t)(hole - start));
    at = hole;
  }
}

static int protect(uintptr_t base, size_t size, int protection) {
  return syscall(SYS_mprotect, base, size, protection) == 0 ? 0 : errno;
}

// Puts a segment's part of `with` in its place. UCX, which MPI may load, replaces libc's mremap
// with one that drops the last argument.
static int replace_segment(const wr_segment* segment, char* with) {
  const uintptr_t part = (uintptr_t)with + segment->offset;
  const size_t size = segment->pages.size;
  const long flags = MREMAP_MAYMOVE | MREMAP_FIXED;
  const int failure = protect(part, size, segment->protection);
  if (failure != 0) return failure;
  return syscall(SYS_mremap, part, size, size, flags, segment->pages.base) == -1 ? errno : 0;
}

static int move_segment(const wr_segment* segment, char* to) {
  const wr_range pages = segment->pages;
  int failure = protect(pages.base, pages.size, segment->protection & ~PROT_WRITE);
  if (failure == 0) {
    copy_segment(to, segment);
    failure = replace_segment(segment, to);
  }
  if (failure != 0) protect(pages.base, pages.size, segment->protection);
  return failure;
}

// Moves the globals into a mapping of their size, which it takes over.
static int move_globals(char* to) {
  sigset_t all, before;  // a handler's store on this thread would be repeated for ever
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failure = 0;
  for (int i = 0; failure == 0 && i < globals.count; i++) {
    const wr_segment* segment = &globals.segments[i];
    failure = move_segment(segment, to);
    if (failure != 0) munmap(to + segment->offset, globals.size - segment->offset);
    shared = shared || failure == 0;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return failure;
}

static int share(int fd, int64_t offset) {
  if (globals.count == 0) globals = wr_find_globals();
  const int kept = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  if (kept < 0) return errno;
  char* to = mmap(NULL, globals.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
  if (to == MAP_FAILED) {
    const int failure = errno;
    close(kept);
    return failure;
  }
  wr_begin_retrying_stores(&globals);
  const int failure = move_globals(to);
  if (file >= 0) close(file);
  if (failure != 0) close(kept);  // the segments may now be in different files
  file = failure == 0 ? kept : -1;
  file_offset = offset;
  const int ending_failure = wr_end_retrying_stores();
  return failure != 0 ? failure : ending_failure;
}

int wr_share_globals(int fd, int64_t reserve, int64_t offset) {
  pthread_mutex_lock(&moving);
  reserve_offset = reserve;
  const int failure = share(fd, offset);
  pthread_mutex_unlock(&moving);
  return failure;
}

static int punch_hole(off_t from, off_t to) {
  const int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  return to <= from || fallocate(file, mode, from, to - from) == 0 ? 0 : errno;
}

int wr_trim_globals(void) {
  if (file < 0) return 0;
  return punch_hole(reserve_offset, file_offset)
             ?: punch_hole(file_offset + (off_t)globals.size, lseek(file, 0, SEEK_END));
}

static char* private_pages(void) {
  return mmap(NULL, globals.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void before_fork(void) {
  pthread_mutex_lock(&moving);
  childs_copy = shared ? private_pages() : NULL;
  if (childs_copy == NULL || childs_copy == MAP_FAILED) return;
  for (int i = 0; i < globals.count; i++) copy_segment(childs_copy, &globals.segments[i]);
}

static void in_parent(void) {
  if (childs_copy != NULL && childs_copy != MAP_FAILED) munmap(childs_copy, globals.size);
  pthread_mutex_unlock(&moving);
}

static void in_child(void) {
  bool failed = childs_copy == MAP_FAILED;
  for (int i = 0; shared && !failed && i < globals.count; i++) {
    failed = replace_segment(&globals.segments[i], childs_copy) != 0;
  }
  if (failed) {
    dprintf(STDERR_FILENO, "warprail: fork: no memory for the child's copy of the globals\n");
    _exit(EXIT_FAILURE);
  }
  if (file >= 0) close(file);
  file = -1;
  shared = false;
  pthread_mutex_unlock(&moving);
  wr_after_fork();
}

// Being the first to register, these run closest to the fork.
__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(before_fork, in_parent, in_child);
}
