// What Go calls. An int result is a CUresult. A function that takes ctx makes that context current
// for the length of the call, and gives CUDA_ERROR_CONTEXT_IS_DESTROYED once it has been reset.
#ifndef WARPRAIL_CUDRV_SHIM_H_
#define WARPRAIL_CUDRV_SHIM_H_

#include <stdbool.h>

#include "driver.h"
#include "work.h"

// One life of a context. A reset ends that of a primary one, and the next has the same handle and
// another id.
typedef struct {
  wr_handle handle;
  uint64_t id;
} wr_context;

// Mirrors Word.
typedef struct {
  uint64_t addr;
  uint64_t value;
  uint32_t size;
  bool ordered;
} wr_word;

typedef struct {
  char name[256];
  char pci[32];
  size_t memory;
  int sms, major, minor, shared_limit;
} wr_device_info;

typedef struct {
  uint64_t start;
  size_t size;
  unsigned type;
  int ordinal;
} wr_pointer_info;

typedef struct {
  const char* name;
  int max_threads, static_shared, dynamic_shared, local;
} wr_function_info;

typedef struct {
  unsigned grid[3], block[3], shared;
  bool cooperative;
  bool early;  // it may begin before the stream's earlier kernels have ended
} wr_shape;

int wr_cu_version(wr_driver_version_fn get_version, int* version);
// Fills the symbol table for a driver of that version. Returns null, or the name of a symbol that
// the driver lacks.
const char* wr_cu_bind(wr_proc_address_fn find, int version);
int wr_cu_init(int* count);

// These ask for hardware queues, at the three moments when that may be done; see queues.c.
void wr_cu_queues_at_load(void);
void wr_cu_queues_at_init(void);
void wr_cu_queues_in_job(int local_processes);
const char* wr_cu_error_name(int code);
const char* wr_cu_error_text(int code);
int wr_cu_describe(int ordinal, wr_device_info* info);
int wr_cu_attribute(int ordinal, int key, int* value);
// Gives -1 if the calling thread has no context.
int wr_cu_current(int* ordinal);
int wr_cu_retain(int ordinal, wr_context* ctx);
// Makes a context for copies, and for kernels that need no stack.
int wr_cu_create_private(int ordinal, wr_context* ctx);
int wr_cu_check_alive(wr_context ctx);
// Leaves ctx current on the calling thread, unless that has a context.
int wr_cu_select(wr_context ctx);
// Makes ctx current on the calling thread, and gives the context that was, which may be none.
int wr_cu_swap(wr_handle ctx, wr_handle* previous);

int wr_cu_synchronize(wr_context ctx);
int wr_cu_make_memops_synchronous(wr_context ctx);
int wr_cu_reserve_stack(wr_context ctx, size_t bytes);
int wr_cu_alloc(wr_context ctx, size_t n, uint64_t* ptr);
int wr_cu_free(wr_context ctx, uint64_t ptr);
int wr_cu_alloc_host(wr_context ctx, size_t n, void** host, uint64_t* ptr);
int wr_cu_free_host(wr_context ctx, uint8_t* host);
int wr_cu_pin(wr_context ctx, uint8_t* host, size_t n, uint64_t* ptr);
int wr_cu_pinned_address(wr_context ctx, uint8_t* host, uint64_t* ptr);
int wr_cu_unpin(wr_context ctx, uint8_t* host);
int wr_cu_locate(wr_context ctx, uint64_t ptr, wr_pointer_info* info);
typedef bool (*wr_pointer_test)(uint64_t ptr);
wr_pointer_test wr_cu_pointer_test(void);

int wr_cu_reserve(size_t n, size_t alignment, uint64_t* ptr);
int wr_cu_unreserve(uint64_t ptr, size_t n);
// memory is a CUmemGenericAllocationHandle.
int wr_cu_create_memory(int ordinal, size_t n, uint64_t* memory);
int wr_cu_release_memory(uint64_t memory);
int wr_cu_export_memory(uint64_t memory, int* fd);
int wr_cu_import_memory(int fd, uint64_t* memory);
int wr_cu_map(uint64_t ptr, size_t n, uint64_t memory);
int wr_cu_unmap(uint64_t ptr, size_t n);
int wr_cu_allow(int ordinal, uint64_t ptr, size_t n);

// If it fails with *host set, the memory is still to be freed.
int wr_cu_alloc_managed(wr_context ctx, int ordinal, size_t n, void** host);

int wr_cu_peer_attributes(int ordinal, int peer, int* access, int* atomics);

int wr_cu_sync_memops(wr_context ctx, uint64_t ptr);
int wr_cu_export(wr_context ctx, uint64_t ptr, size_t n, int* fd);
int wr_cu_flush_rdma(wr_context ctx);

int wr_cu_stream_create(wr_context ctx, bool urgent, wr_handle* stream);
int wr_cu_stream_destroy(wr_context ctx, wr_handle stream);
int wr_cu_stream_context(wr_context ctx, wr_handle stream, wr_handle* owner);
int wr_cu_stream_id(wr_context ctx, wr_handle stream, uint64_t* id);
int wr_cu_stream_query(wr_context ctx, wr_handle stream);
int wr_cu_stream_synchronize(wr_context ctx, wr_handle stream);
int wr_cu_stream_wait(wr_context ctx, wr_handle stream, wr_handle event);
int wr_cu_copy_in(wr_context ctx, wr_handle stream, uint64_t dst, const uint8_t* src, size_t n);
// Copies two adjacent rows between device addresses.
int wr_cu_copy_rows(wr_context ctx, wr_handle stream, uint64_t dst, uint64_t src, size_t width);
int wr_cu_copy_out(wr_context ctx, wr_handle stream, uint8_t* dst, uint64_t src, size_t n);
int wr_cu_copy(wr_context ctx, wr_handle stream, uint64_t dst, uint64_t src, size_t n);
typedef struct {
  uint64_t offset, length;
} wr_part;
// Copies between host, which holds them end to end, and n runs at offsets from base.
int wr_cu_copy_parts(wr_context ctx, wr_handle stream, uint8_t* host, uint64_t base,
                     const wr_part* parts, size_t n, bool in);
// Without relaxed, every word gets a barrier. Unless gate is 0, the stream then waits until the 8
// bytes there have reached least.
int wr_cu_store(wr_context ctx, wr_handle stream, const wr_word* words, size_t n, bool relaxed,
                uint64_t gate, uint64_t least);

int wr_cu_capture_begin(wr_context ctx, wr_handle stream);
// With a null exec, what was captured is thrown away.
int wr_cu_capture_end(wr_context ctx, wr_handle stream, wr_handle* exec);
int wr_cu_capturing(wr_context ctx, wr_handle stream, bool* capturing);
// Adds 1 to the word at that host address once the graph being captured can no longer run.
int wr_cu_capture_notify(wr_context ctx, wr_handle stream, uintptr_t word);
int wr_cu_graph_launch(wr_context ctx, wr_handle exec, wr_handle stream);
int wr_cu_graph_destroy(wr_context ctx, wr_handle exec);

int wr_cu_event_create(wr_context ctx, wr_handle* event);
int wr_cu_event_destroy(wr_context ctx, wr_handle event);
int wr_cu_event_record(wr_context ctx, wr_handle event, wr_handle stream);
int wr_cu_event_query(wr_context ctx, wr_handle event);
int wr_cu_event_elapsed(wr_context ctx, wr_handle start, wr_handle end, float* ms);

int wr_cu_module_load(wr_context ctx, const uint8_t* image, bool on_all_cores, char* log,
                      size_t log_size, wr_handle* module);
int wr_cu_module_unload(wr_context ctx, wr_handle module);
int wr_cu_function_count(wr_context ctx, wr_handle module, unsigned* n);
int wr_cu_functions(wr_context ctx, wr_handle module, wr_handle* functions, unsigned n);
int wr_cu_function_load(wr_context ctx, wr_handle function, wr_function_info* info);
int wr_cu_function_param(wr_context ctx, wr_handle function, size_t index, size_t* size);
int wr_cu_function_allow_shared(wr_context ctx, wr_handle function, int bytes);
// How many blocks of that size an SM holds at once.
int wr_cu_occupancy(wr_context ctx, wr_handle function, int threads, size_t shared, int* blocks);
int wr_cu_launch_work(wr_context ctx, wr_handle stream, wr_handle function, unsigned blocks,
                      unsigned threads, wr_work* work);
// args holds n arguments end to end, of the given sizes.
int wr_cu_launch(wr_context ctx, wr_handle stream, wr_handle function, wr_shape shape,
                 uint8_t* args, const size_t* sizes, size_t n);

#endif  // WARPRAIL_CUDRV_SHIM_H_
