// Prints the hardware queues that CUDA would get if it started in main, and after shmem_init. An
// argument is the program's own setting. With ONLY_LOAD set it makes no job.
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

static const char kSetting[] = "CUDA_DEVICE_MAX_CONNECTIONS";

int main(int argc, char** argv) {
  const int loaded = atoi(getenv(kSetting));
  if (argc > 1) setenv(kSetting, argv[1], 1);
  if (getenv("ONLY_LOAD") == NULL) {
    shmem_init();
    shmem_finalize();
  }
  printf("%d:%s\n", loaded, getenv(kSetting));
}
