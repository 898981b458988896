// Stands for a program that was built against other headers. It announces each argument as the ABI
// version of one of its source files. With none it is like a program of version 1.
#include <stdlib.h>

void warprail_expect_abi(int version);
void shmem_init(void);

int main(int count, char** arguments) {
  for (int i = 1; i < count; i++) warprail_expect_abi(atoi(arguments[i]));
  shmem_init();
  return 0;
}
