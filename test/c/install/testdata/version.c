/* PE 0 prints the headers' version, and the rank that the last PE sent it. */
#include <shmem.h>
#include <stdio.h>
#include <warprail/version.h>

#if WARPRAIL_VERSION < 100
#error the version cannot be compared
#endif

static int sender = -1;

int main(void) {
  shmem_init();
  if (shmem_my_pe() == shmem_n_pes() - 1) shmem_int_p(&sender, shmem_my_pe(), 0);
  shmem_barrier_all();
  if (shmem_my_pe() == 0) printf("%s from PE %d\n", WARPRAIL_VERSION_STRING, sender);
  shmem_finalize();
}
