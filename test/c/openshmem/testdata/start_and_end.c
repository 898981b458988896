// Does nothing but start and end, with every signal's default action.

#include <shmem.h>

int main(void) {
  shmem_init();
  shmem_finalize();
  return 0;
}
