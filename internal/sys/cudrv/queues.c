// Chooses how many hardware queues the driver is to give each context. Streams that share one wait
// for each other, and the default is 8 of a possible 32. cuInit reads the setting, once.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim.h"

static const char kSetting[] = "CUDA_DEVICE_MAX_CONNECTIONS";
// Repeats the setting while that is warprail's choice, so that a later and better informed choice
// can tell it from the user's. A child process inherits both.
static const char kChosen[] = "_WARPRAIL_MAX_CONNECTIONS";

enum {
  kLeast = 2,
  kMost = 32,
  kPool = 96,    // under MPS, for all the contexts of a GPU
  kContexts = 2  // in a process: the primary one, and that of the copy queues
};

static bool has_mps(void) {
  const char* folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/control", folder && *folder ? folder : "/tmp/nvidia-mps");
  return access(path, F_OK) == 0;
}

// The processes on this host, or 0 if no launcher says. Launchers may be nested, so it is the most
// that any gives. Slurm's list, such as 4(x2),3, starts with its first node's count.
static long launched_processes(void) {
  static const char* const kCounts[] = {"WARPRAIL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                        "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE",
                                        "LOCAL_WORLD_SIZE"};
  long most = 0;
  for (size_t i = 0; i < sizeof kCounts / sizeof kCounts[0]; i++) {
    const char* text = getenv(kCounts[i]);
    const long count = text != NULL ? strtol(text, NULL, 10) : 0;
    if (count > most) most = count;
  }
  return most;
}

static int local_processes;  // 0 until this process has joined a job

// `assumed` stands for the processes on this host if nothing tells their number.
static void choose(long assumed) {
  const char *now = getenv(kSetting), *chosen = getenv(kChosen);
  if (now != NULL && (chosen == NULL || strcmp(now, chosen) != 0)) return;
  long processes = __atomic_load_n(&local_processes, __ATOMIC_RELAXED);
  if (processes == 0) processes = launched_processes();
  if (processes == 0) processes = assumed;
  const long share = has_mps() ? kPool / kContexts / processes : kMost;
  int queues = kMost;
  while (queues > share && queues > kLeast) queues /= 2;
  char text[16];
  snprintf(text, sizeof text, "%d", queues);
  if (now != NULL && strcmp(now, text) == 0) return;
  setenv(kChosen, text, 1);
  setenv(kSetting, text, 1);
}

// A process that does not know its job yet takes no more under MPS than CUDA's default.
void wr_cu_queues_at_load(void) { choose(kPool / kContexts / 8); }

// One that starts CUDA through warprail outside a job leaves room for two more.
void wr_cu_queues_at_init(void) { choose(3); }

void wr_cu_queues_in_job(int processes) {
  __atomic_store_n(&local_processes, processes, __ATOMIC_RELAXED);
  choose(processes);
}
