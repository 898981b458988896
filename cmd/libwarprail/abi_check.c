// Refuses a program that was compiled against other headers than the library's. Its kernels, its
// error codes and the structs that its inline calls pass could all be misread.
#include "state.h"

// What the program's source files have announced: 0 if none has, and otherwise the library's ABI
// version unless one has named another.
static int announced;

void warprail_expect_abi(int version) {
  const int before = WR_LOAD(&announced);
  if (before == 0 || before == WARPRAIL_ABI_VERSION) {
    __atomic_store_n(&announced, version, __ATOMIC_RELEASE);
  }
}

int wr_check_abi(const char* call) {
  const int version = WR_LOAD(&announced);
  if (version == WARPRAIL_ABI_VERSION) return 0;
  // The headers of version 1 announce nothing.
  return WR_FAIL(call, WARPRAIL_NOT_SUPPORTED,
                 "the program was built with warprail's headers of ABI version %d, and this "
                 "libwarprail has version %d: rebuild the program, and its libraries that use "
                 "warprail",
                 version == 0 ? 1 : version, WARPRAIL_ABI_VERSION);
}
