// A thread's store faults while shmem_init moves the globals, and the thread then does not run for
// a long time. The parent process brings that about as its tracer. Status 77 says that it may not
// trace.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static volatile struct { int thread, delayed, stop; } * both;  // shared with the tracer
static volatile long stores;
static char ballast[32 << 20];  // makes the move take a while

static void* store(void* count) {
  both->thread = gettid();
  for (; !both->stop; ++*(long*)count) stores++;
  return NULL;
}

static void crash_handler(int signal) { _exit(signal); }

static int traced(void) {
  long count = 0;
  pthread_t thread;
  signal(SIGSEGV, crash_handler);
  memset(ballast, 1, sizeof ballast);
  pthread_create(&thread, NULL, store, &count);
  for (int round = 0; round < 200 && !both->delayed; round++) {
    shmem_init();
    shmem_finalize();
  }
  both->stop = 1;
  pthread_join(thread, NULL);
  CHECK(both->delayed && stores == count && *(volatile char*)ballast == 1);
  CHECK(signal(SIGSEGV, SIG_DFL) == crash_handler);
  puts("passed");
  return 0;
}

int main(int argc, char** argv) {
  if (argc == 2) {
    both = mmap(NULL, sizeof *both, PROT_READ | PROT_WRITE, MAP_SHARED, atoi(argv[1]), 0);
    return traced();
  }
  char name[16];
  const int fd = memfd_create("both", 0);
  if (fd < 0 || ftruncate(fd, sizeof *both) != 0) return 2;
  both = mmap(NULL, sizeof *both, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  snprintf(name, sizeof name, "%d", fd);
  const pid_t child = fork();
  if (child == 0) execl(argv[0], argv[0], name, NULL), _exit(2);
  while (both->thread == 0) usleep(100);
  if (ptrace(PTRACE_SEIZE, both->thread, 0, 0) != 0) return kill(child, SIGKILL), 77;
  int status;
  while (waitpid(both->thread, &status, __WALL) > 0 && WIFSTOPPED(status)) {
    if (WSTOPSIG(status) == SIGSEGV && !both->delayed) both->delayed = 1, usleep(1000000);
    ptrace(PTRACE_CONT, both->thread, 0, WSTOPSIG(status));
  }
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
