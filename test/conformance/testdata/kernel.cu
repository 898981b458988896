// Follows calls.cu. One thread makes a batch of calls.
//
// The calls are slow to compile for a GPU, so the tests build each part apart, side by side. A part
// is one group of calls for one element type; partFor in kernel_test.go has the same numbers.
// A check that this file compiles gets the locks.
#ifndef BUILT
#define BUILT(PART) (PART == 13)
#endif

#define PART(N, GROUP, T) \
  if constexpr (BUILT(N)) \
    if (part == N) *ending = perform_in_kernel<GROUP, T>(ctx, calls, n, array, buffer)

extern "C" __global__ void __launch_bounds__(32)
    perform_calls(warprail::Context ctx, conformance::Call* calls, int n, void* array, void* buffer,
                  conformance::Ending* ending, int part) {
  using namespace conformance;
  PART(0, kComparisons, short);
  PART(1, kComparisons, unsigned short);
  PART(2, kComparisons, int);
  PART(3, kComparisons, unsigned);
  PART(4, kComparisons, long);
  PART(5, kComparisons, unsigned long);
  PART(6, kFetches, short);
  PART(7, kFetches, unsigned short);
  PART(8, kFetches, int);
  PART(9, kFetches, unsigned);
  PART(10, kFetches, long);
  PART(11, kFetches, unsigned long);
  PART(12, kTransfers, unsigned long);
  PART(13, kLocks, unsigned long);
}
