/* The host's calls alone, which need no CUDA runtime. */
#include "check.h"

int main(void) {
  CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_NOT_INITIALIZED);
  int level = 0;
  CHECK(nvshmem_init_thread(NVSHMEM_THREAD_SERIALIZED, &level) == 0);
  CHECK(level == NVSHMEM_THREAD_MULTIPLE && nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) == ME);
  CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
  check_host();
  printf("PE %d passed\n", ME);
  nvshmem_finalize();
}
