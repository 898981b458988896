// A PE of the C library that makes the calls which c_test.go sends over a Unix socket.
// Usage: program SOCKET handler|no-handler
#include <shmemx.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <vector>

#define __device__
#include "calls.cu"

namespace conformance {
namespace {

// These mirror c_test.go. A request of kLibraryCalls or kKernelCalls is followed by `count` calls,
// and so is its reply.
enum Kind { kAllocateHost, kAllocateDevice, kLibraryCalls, kKernelCalls, kBarrier, kFinalize };

struct Request {
  int kind, element, count;
};

struct Reply {
  Ending ending;
  int reported;  // the code that the error handler got first
  char message[1012];
};

int connection;
Reply reply;
void* array;
u64 buffer[kMaxElements];

// The test closes the connection to make this PE leave without shmem_finalize.
void receive(void* data, size_t bytes) {
  if (bytes > 0 && recv(connection, data, bytes, MSG_WAITALL) != ssize_t(bytes)) _exit(0);
}

void answer(const void* data, size_t bytes) {
  if (bytes > 0 && send(connection, data, bytes, MSG_NOSIGNAL) != ssize_t(bytes)) _exit(0);
}

void note_failure(int code, const char* message, void*) {
  if (reply.reported != 0) return;
  reply.reported = code;
  snprintf(reply.message, sizeof reply.message, "%s", message);
}

template <class T>
Ending perform_in_library(std::vector<Call>& calls) {
  return perform<kEveryGroup, T>(calls.data(), calls.size(), array, buffer,
                                 [] { return reply.reported; });
}

Ending library_calls(int element, std::vector<Call>& calls) {
  constexpr Ending (*by_element[])(std::vector<Call>&) = {
      perform_in_library<short>,    perform_in_library<unsigned short>, perform_in_library<int>,
      perform_in_library<unsigned>, perform_in_library<long>,           perform_in_library<u64>};
  return by_element[element](calls);
}

// The mock driver keeps all memory on the host, so this thread can stand in for a kernel's.
// The array's elements are uint64.
Ending kernel_calls(std::vector<Call>& calls) {
  warprail_context ctx;
  if (const int code = shmemx_kernel_context(&ctx)) return {0, code};
  const Ending ending =
      perform_in_kernel<kEveryGroup, u64>(ctx, calls.data(), calls.size(), array, buffer);
  if (ending.status != 0) shmem_quiet();  // which reports the kernel's error
  return ending;
}

// Returns false after the last request.
bool serve() {
  Request request;
  receive(&request, sizeof request);
  reply = {};
  std::vector<Call> calls;
  if (request.kind == kLibraryCalls || request.kind == kKernelCalls) calls.resize(request.count);
  receive(calls.data(), calls.size() * sizeof(Call));

  const size_t element_size = 2 << request.element / 2;
  if (request.kind == kAllocateHost) array = shmem_calloc(request.count, element_size);
  if (request.kind == kAllocateDevice) array = shmemx_malloc_device(request.count * element_size);
  if (request.kind == kLibraryCalls) reply.ending = library_calls(request.element, calls);
  if (request.kind == kKernelCalls) reply.ending = kernel_calls(calls);
  if (request.kind == kBarrier) shmem_barrier_all();
  if (request.kind == kFinalize) shmem_finalize();
  if (calls.empty()) reply.ending.status = reply.reported;
  if (reply.ending.status != 0 && request.kind != kFinalize) shmemx_acknowledge();

  answer(&reply, sizeof reply);
  answer(calls.data(), calls.size() * sizeof(Call));
  return request.kind != kFinalize;
}

}  // namespace
}  // namespace conformance

int main(int argc, char** argv) {
  using namespace conformance;
  if (argc != 3) return 2;
  shmem_init();
  if (strcmp(argv[2], "handler") == 0) shmemx_set_error_handler(note_failure, nullptr);

  sockaddr_un address = {};
  address.sun_family = AF_UNIX;
  snprintf(address.sun_path, sizeof address.sun_path, "%s", argv[1]);
  connection = socket(AF_UNIX, SOCK_STREAM, 0);
  if (connect(connection, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    perror(argv[1]);
    return 2;
  }
  const int rank = shmem_my_pe();
  answer(&rank, sizeof rank);
  while (serve()) continue;
  return 0;
}
