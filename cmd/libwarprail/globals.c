// Makes the executable's globals symmetric, by moving their pages into the host heap's file. They
// keep their addresses. A forked child gets a copy of its own, as it would without the library.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "state.h"

static pthread_mutex_t moving = PTHREAD_MUTEX_INITIALIZER;
static wr_range globals;  // all of the below is under `moving`
static int file = -1;     // that they are in
static off_t file_offset;
static char* childs_copy;

static size_t page(void) { return (size_t)getpagesize(); }

// Finds the writable segments that stay so after relocation, as far as they have no gap between
// them.
static int note_executable(struct dl_phdr_info* info, size_t size, void* result) {
  (void)size;
  uintptr_t start = 0, end = 0, fixed = 0;
  const ElfW(Phdr)* first = info->dlpi_phdr, *last = first + info->dlpi_phnum;
  for (const ElfW(Phdr)* h = first; h < last; h++) {
    if (h->p_type == PT_GNU_RELRO) fixed = info->dlpi_addr + h->p_vaddr + h->p_memsz;
  }
  for (const ElfW(Phdr)* h = first; h < last; h++) {
    const uintptr_t at = info->dlpi_addr + h->p_vaddr;
    if (h->p_type != PT_LOAD || (h->p_flags & PF_W) == 0) continue;
    if (end > fixed && (at & -page()) >= end + page()) break;
    if (end <= fixed) start = at;
    end = at + h->p_memsz;
  }
  start = (fixed > start ? fixed : start) & -page();
  end = (end + page() - 1) & -page();
  *(wr_range*)result = (wr_range){start, end > start ? end - start : 0};
  return 1;  // the executable comes first
}

wr_range wr_find_globals(void) {
  wr_range found = {0, 0};
  dl_iterate_phdr(note_executable, &found);
  return found;
}

// Leaves out zeros, so that untouched pages stay so. It calls nothing that a sanitizer intercepts.
static void copy_words(char* to, size_t from, size_t end) {
  const volatile uint64_t* source = (const volatile uint64_t*)globals.base;
  for (size_t i = from / 8; i < end / 8; i++) {
    const uint64_t word = source[i];
    if (word != 0) ((uint64_t*)to)[i] = word;
  }
}

// Reading a hole of the file would fill it.
static void copy_globals(char* to) {
  const off_t end = file_offset + (off_t)globals.size;
  if (file < 0) return copy_words(to, 0, globals.size);
  for (off_t at = file_offset; (at = lseek(file, at, SEEK_DATA)) >= 0 && at < end;) {
    off_t hole = lseek(file, at, SEEK_HOLE);
    hole = hole < 0 || hole > end ? end : hole;
    copy_words(to, (size_t)(at - file_offset), (size_t)(hole - file_offset));
    at = hole;
  }
}

// Not through libc: UCX, which MPI may load, puts in an mremap that drops the last argument.
static int replace_globals(char* with) {
  const long flags = MREMAP_MAYMOVE | MREMAP_FIXED;
  return syscall(SYS_mremap, with, globals.size, globals.size, flags, globals.base) == -1 ? errno
                                                                                          : 0;
}

static struct sigaction programs_action;

// Another thread's store to a global is repeated until the move is over.
static void hold_store(int signal, siginfo_t* info, void* context) {
  (void)context;
  if (wr_holds(globals, (uintptr_t)info->si_addr, 1)) {
    sched_yield();
  } else {
    sigaction(signal, &programs_action, NULL);  // which the repeated fault then finds
  }
}

static int move_globals(char* to) {
  if (to == MAP_FAILED) return errno;
  sigset_t all, before;  // a handler's store on this thread would be held for ever
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const struct sigaction hold = {.sa_sigaction = hold_store, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  sigaction(SIGSEGV, &hold, &programs_action);
  int failure = mprotect((void*)globals.base, globals.size, PROT_READ) == 0 ? 0 : errno;
  if (failure == 0) {
    copy_globals(to);
    failure = replace_globals(to);
  }
  if (failure != 0) {
    mprotect((void*)globals.base, globals.size, PROT_READ | PROT_WRITE);
    munmap(to, globals.size);
  }
  usleep(20000);  // for a fault that the kernel has yet to deliver
  sigaction(SIGSEGV, &programs_action, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return failure;
}

static char* private_pages(void) {
  return mmap(NULL, globals.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int wr_share_globals(int fd, int64_t offset) {
  pthread_mutex_lock(&moving);
  globals = wr_find_globals();
  const int kept = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  const int failure =
      kept < 0
          ? errno
          : move_globals(mmap(NULL, globals.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset));
  const int spare = failure == 0 ? file : kept;
  if (spare >= 0) close(spare);
  if (failure == 0) file = kept, file_offset = offset;
  pthread_mutex_unlock(&moving);
  return failure;
}

int wr_trim_globals(void) {
  if (file < 0) return 0;
  const off_t end = file_offset + (off_t)globals.size, rest = lseek(file, 0, SEEK_END) - end;
  return rest <= 0 || fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, end, rest) == 0
             ? 0
             : errno;
}

static void before_fork(void) {
  pthread_mutex_lock(&moving);
  childs_copy = file < 0 ? NULL : private_pages();
  if (childs_copy != NULL && childs_copy != MAP_FAILED) copy_globals(childs_copy);
}

static void in_parent(void) {
  if (childs_copy != NULL && childs_copy != MAP_FAILED) munmap(childs_copy, globals.size);
  pthread_mutex_unlock(&moving);
}

static void in_child(void) {
  if (childs_copy == MAP_FAILED || (childs_copy != NULL && replace_globals(childs_copy) != 0)) {
    dprintf(STDERR_FILENO, "warprail: fork: no memory for the child's copy of the globals\n");
    _exit(EXIT_FAILURE);
  }
  if (file >= 0) close(file);
  file = -1;
  pthread_mutex_unlock(&moving);
  wr_after_fork();
}

// Being the first to register, these run closest to the fork.
__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(before_fork, in_parent, in_child);
}
