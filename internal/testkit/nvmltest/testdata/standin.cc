// A stand-in for the calls of NVML that warprail makes. A GPU's handle is its bus number.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {
enum { kUninitialized = 1, kInvalidArgument = 2, kNotFound = 6 };
enum { kRead, kWrite, kNVLink, kAtomics };
enum { kOk = 0, kNotSupported = 5 };
enum { kPCIe = 0xb1, kReadOnly = 0xb2, kApart = 0xb3 };
bool started;
}  // namespace

extern "C" {

int nvmlInit_v2() {
  const char* failure = getenv("STANDIN_NVML_INIT");
  started = failure == nullptr;
  return started ? 0 : atoi(failure);
}

const char* nvmlErrorString(int code) { return code == kNotFound ? "Not Found" : "Stand-in Error"; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, uintptr_t* device) {
  unsigned domain, bus, slot, function;
  if (!started) return kUninitialized;
  if (sscanf(address, "%x:%x:%x.%x", &domain, &bus, &slot, &function) != 4) return kInvalidArgument;
  *device = bus;
  return domain == 0 && bus >= 0xa0 && bus <= kApart ? 0 : kNotFound;
}

int nvmlDeviceGetP2PStatus(uintptr_t from, uintptr_t to, int capability, int* status) {
  if (from == 0 || to == 0 || capability < kRead || capability > kAtomics) return kInvalidArgument;
  const int best = to == kApart ? -1 : to == kReadOnly ? kRead : to == kPCIe ? kWrite : kAtomics;
  *status = capability <= best ? kOk : kNotSupported;
  return 0;
}
}
