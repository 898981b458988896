// Prints the GPU that is current after shmem_init. An argument is one to choose before that.
#include "app.h"

int main(int argc, char** argv) {
  if (argc > 1) app::set_device(atoi(argv[1]));
  shmem_init();
  printf("%d:%d\n", shmem_my_pe(), app::device());
  shmem_finalize();
}
