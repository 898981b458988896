#include <stdlib.h>

#include "call.h"

wr_driver wr_cu;

#define ENTRY(name, abi, params) {#name, abi, (void**)&cu.name},
static const struct {
  const char* name;
  int abi;
  void** slot;
} symbols[] = {WR_CU_SYMBOLS(ENTRY)};

// cuStreamBatchMemOp takes fewer than 256 operations.
enum { kBatchLimit = 255 };

int wr_cu_check_alive(wr_context ctx) {
  uint64_t id = 0;
  TRY(cu.cuCtxGetId(ctx.handle, &id));
  return id == ctx.id ? 0 : WR_CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

int wr_cu_version(wr_driver_version_fn get_version, int* version) { return get_version(version); }

const char* wr_cu_bind(wr_proc_address_fn find, int version) {
  for (size_t i = 0; i < sizeof symbols / sizeof symbols[0]; i++) {
    if (symbols[i].abi > version) continue;
    int status = 0;
    if (find(symbols[i].name, symbols[i].slot, symbols[i].abi, 0, &status) != 0 ||
        *symbols[i].slot == NULL) {
      return symbols[i].name;
    }
  }
  return NULL;
}

int wr_cu_init(int* count) {
  wr_cu_queues_at_init();
  TRY(cu.cuInit(0));
  return cu.cuDeviceGetCount(count);
}

const char* wr_cu_error_name(int code) {
  const char* name = NULL;
  return cu.cuGetErrorName(code, &name) == 0 ? name : "CUDA error";
}

const char* wr_cu_error_text(int code) {
  const char* text = NULL;
  return cu.cuGetErrorString(code, &text) == 0 ? text : "unknown error";
}

int wr_cu_describe(int ordinal, wr_device_info* info) {
  int dev = 0;
  TRY(cu.cuDeviceGet(&dev, ordinal));
  TRY(cu.cuDeviceGetName(info->name, sizeof info->name, dev));
  TRY(cu.cuDeviceGetPCIBusId(info->pci, sizeof info->pci, dev));
  TRY(cu.cuDeviceTotalMem(&info->memory, dev));
  TRY(cu.cuDeviceGetAttribute(&info->sms, WR_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, dev));
  TRY(cu.cuDeviceGetAttribute(&info->major, WR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, dev));
  TRY(cu.cuDeviceGetAttribute(&info->minor, WR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, dev));
  return cu.cuDeviceGetAttribute(&info->shared_limit,
                                 WR_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, dev);
}

int wr_cu_current(int* ordinal) {
  wr_handle ctx = 0;
  *ordinal = -1;
  TRY(cu.cuCtxGetCurrent(&ctx));
  return ctx == 0 ? 0 : cu.cuCtxGetDevice(ordinal);
}

int wr_cu_retain(int ordinal, wr_context* ctx) {
  int dev = 0;
  TRY(cu.cuDeviceGet(&dev, ordinal));
  TRY(cu.cuDevicePrimaryCtxRetain(&ctx->handle, dev));
  return cu.cuCtxGetId(ctx->handle, &ctx->id);
}

int wr_cu_create_private(int ordinal, wr_context* ctx) {
  int dev = 0;
  wr_handle popped = 0;
  TRY(cu.cuDeviceGet(&dev, ordinal));
  TRY(cu.cuCtxCreate(&ctx->handle, 0, dev));
  // These halve the memory that it takes, and it serves as well if they are refused.
  cu.cuCtxSetLimit(WR_CU_LIMIT_STACK_SIZE, 0);
  cu.cuCtxSetLimit(WR_CU_LIMIT_PRINTF_FIFO_SIZE, 0);
  cu.cuCtxSetLimit(WR_CU_LIMIT_MALLOC_HEAP_SIZE, 0);
  TRY(cu.cuCtxPopCurrent(&popped));
  return cu.cuCtxGetId(ctx->handle, &ctx->id);
}

int wr_cu_select(wr_context ctx) {
  wr_handle current = 0;
  TRY(cu.cuCtxGetCurrent(&current));
  return current != 0 ? 0 : cu.cuCtxSetCurrent(ctx.handle);
}

int wr_cu_swap(wr_handle ctx, wr_handle* previous) {
  TRY(cu.cuCtxGetCurrent(previous));
  return cu.cuCtxSetCurrent(ctx);
}

int wr_cu_synchronize(wr_context ctx) { RETURN_IN(ctx, cu.cuCtxSynchronize()); }

static int make_memops_synchronous(void) {
  unsigned flags = 0;
  TRY(cu.cuCtxGetFlags(&flags));
  return flags & WR_CU_CTX_SYNC_MEMOPS ? 0 : cu.cuCtxSetFlags(flags | WR_CU_CTX_SYNC_MEMOPS);
}

int wr_cu_make_memops_synchronous(wr_context ctx) { RETURN_IN(ctx, make_memops_synchronous()); }

static int reserve_stack(size_t bytes) {
  size_t limit = 0;
  TRY(cu.cuCtxGetLimit(&limit, WR_CU_LIMIT_STACK_SIZE));
  return bytes <= limit ? 0 : cu.cuCtxSetLimit(WR_CU_LIMIT_STACK_SIZE, bytes);
}

int wr_cu_reserve_stack(wr_context ctx, size_t bytes) { RETURN_IN(ctx, reserve_stack(bytes)); }

int wr_cu_alloc(wr_context ctx, size_t n, uint64_t* ptr) { RETURN_IN(ctx, cu.cuMemAlloc(ptr, n)); }

int wr_cu_free(wr_context ctx, uint64_t ptr) { RETURN_IN(ctx, cu.cuMemFree(ptr)); }

static int alloc_host(size_t n, void** host, uint64_t* ptr) {
  TRY(cu.cuMemHostAlloc(host, n, WR_CU_MEMHOSTALLOC_PORTABLE | WR_CU_MEMHOSTALLOC_DEVICEMAP));
  int result = cu.cuMemHostGetDevicePointer(ptr, *host, 0);
  if (result != 0) cu.cuMemFreeHost(*host);
  return result;
}

int wr_cu_alloc_host(wr_context ctx, size_t n, void** host, uint64_t* ptr) {
  RETURN_IN(ctx, alloc_host(n, host, ptr));
}

int wr_cu_free_host(wr_context ctx, uint8_t* host) { RETURN_IN(ctx, cu.cuMemFreeHost(host)); }

static int pin(uint8_t* host, size_t n, uint64_t* ptr) {
  TRY(cu.cuMemHostRegister(host, n,
                           WR_CU_MEMHOSTREGISTER_PORTABLE | WR_CU_MEMHOSTREGISTER_DEVICEMAP));
  int result = cu.cuMemHostGetDevicePointer(ptr, host, 0);
  if (result != 0) cu.cuMemHostUnregister(host);
  return result;
}

int wr_cu_pin(wr_context ctx, uint8_t* host, size_t n, uint64_t* ptr) {
  RETURN_IN(ctx, pin(host, n, ptr));
}

int wr_cu_pinned_address(wr_context ctx, uint8_t* host, uint64_t* ptr) {
  RETURN_IN(ctx, cu.cuMemHostGetDevicePointer(ptr, host, 0));
}

int wr_cu_unpin(wr_context ctx, uint8_t* host) { RETURN_IN(ctx, cu.cuMemHostUnregister(host)); }

int wr_cu_attribute(int ordinal, int key, int* value) {
  int dev = 0;
  TRY(cu.cuDeviceGet(&dev, ordinal));
  return cu.cuDeviceGetAttribute(value, key, dev);
}

static int keep_on_host(int ordinal, uint64_t ptr, size_t n) {
  const wr_location host = {WR_CU_MEM_LOCATION_TYPE_HOST, 0};
  const wr_location gpu = {WR_CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  TRY(cu.cuMemAdvise(ptr, n, WR_CU_MEM_ADVISE_SET_PREFERRED_LOCATION, host));
  return cu.cuMemAdvise(ptr, n, WR_CU_MEM_ADVISE_SET_ACCESSED_BY, gpu);
}

static int alloc_managed(int ordinal, size_t n, void** host) {
  uint64_t ptr = 0;
  TRY(cu.cuMemAllocManaged(&ptr, n, WR_CU_MEM_ATTACH_GLOBAL));
  *host = (void*)(uintptr_t)ptr;
  return keep_on_host(ordinal, ptr, n);
}

int wr_cu_alloc_managed(wr_context ctx, int ordinal, size_t n, void** host) {
  RETURN_IN(ctx, alloc_managed(ordinal, n, host));
}

int wr_cu_peer_attributes(int ordinal, int peer, int* access, int* atomics) {
  int from = 0, to = 0;
  TRY(cu.cuDeviceGet(&from, ordinal));
  TRY(cu.cuDeviceGet(&to, peer));
  TRY(cu.cuDeviceCanAccessPeer(access, from, to));
  if (!*access) return 0;
  return cu.cuDeviceGetP2PAttribute(atomics, WR_CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
                                    from, to);
}

int wr_cu_sync_memops(wr_context ctx, uint64_t ptr) {
  const unsigned on = 1;
  RETURN_IN(ctx, cu.cuPointerSetAttribute(&on, WR_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, ptr));
}

int wr_cu_export(wr_context ctx, uint64_t ptr, size_t n, int* fd) {
  RETURN_IN(
      ctx, cu.cuMemGetHandleForAddressRange(fd, ptr, n, WR_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
}

int wr_cu_flush_rdma(wr_context ctx) {
  RETURN_IN(ctx,
            cu.cuFlushGPUDirectRDMAWrites(WR_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                          WR_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER));
}

int wr_cu_locate(wr_context ctx, uint64_t ptr, wr_pointer_info* info) {
  int keys[] = {WR_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, WR_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                WR_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, WR_CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  void* values[] = {&info->type, &info->ordinal, &info->start, &info->size};
  RETURN_IN(ctx, cu.cuPointerGetAttributes(sizeof keys / sizeof keys[0], keys, values, ptr));
}

static bool only_on_gpu(uint64_t ptr) {
  int keys[] = {WR_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, WR_CU_POINTER_ATTRIBUTE_IS_MANAGED};
  unsigned type = 0, managed = 0;
  void* values[] = {&type, &managed};
  // It needs no context, and fails if nothing in the process has started CUDA.
  return cu.cuPointerGetAttributes(2, keys, values, ptr) == 0 && type == WR_CU_MEMORYTYPE_DEVICE &&
         !managed;
}

wr_pointer_test wr_cu_pointer_test(void) { return only_on_gpu; }

static int stream_create(bool urgent, wr_handle* stream) {
  int least = 0, greatest = 0;
  TRY(cu.cuCtxGetStreamPriorityRange(&least, &greatest));
  return cu.cuStreamCreateWithPriority(stream, WR_CU_STREAM_NON_BLOCKING, urgent ? greatest : 0);
}

int wr_cu_stream_create(wr_context ctx, bool urgent, wr_handle* stream) {
  RETURN_IN(ctx, stream_create(urgent, stream));
}

int wr_cu_stream_destroy(wr_context ctx, wr_handle stream) {
  RETURN_IN(ctx, cu.cuStreamDestroy(stream));
}

int wr_cu_stream_context(wr_context ctx, wr_handle stream, wr_handle* owner) {
  RETURN_IN(ctx, cu.cuStreamGetCtx(stream, owner));
}

int wr_cu_stream_id(wr_context ctx, wr_handle stream, uint64_t* id) {
  RETURN_IN(ctx, cu.cuStreamGetId(stream, id));
}

int wr_cu_stream_query(wr_context ctx, wr_handle stream) {
  RETURN_IN(ctx, cu.cuStreamQuery(stream));
}

int wr_cu_stream_synchronize(wr_context ctx, wr_handle stream) {
  RETURN_IN(ctx, cu.cuStreamSynchronize(stream));
}

int wr_cu_stream_wait(wr_context ctx, wr_handle stream, wr_handle event) {
  RETURN_IN(ctx, cu.cuStreamWaitEvent(stream, event, 0));
}

int wr_cu_copy_in(wr_context ctx, wr_handle stream, uint64_t dst, const uint8_t* src, size_t n) {
  RETURN_IN(ctx, cu.cuMemcpyHtoDAsync(dst, src, n, stream));
}

int wr_cu_copy_rows(wr_context ctx, wr_handle stream, uint64_t dst, uint64_t src, size_t width) {
  const wr_copy_2d rows = {
      .from = {.type = WR_CU_MEMORYTYPE_DEVICE, .device = src, .pitch = width},
      .to = {.type = WR_CU_MEMORYTYPE_DEVICE, .device = dst, .pitch = width},
      .width = width,
      .height = 2,
  };
  RETURN_IN(ctx, cu.cuMemcpy2DAsync(&rows, stream));
}

int wr_cu_copy_out(wr_context ctx, wr_handle stream, uint8_t* dst, uint64_t src, size_t n) {
  RETURN_IN(ctx, cu.cuMemcpyDtoHAsync(dst, src, n, stream));
}

int wr_cu_copy(wr_context ctx, wr_handle stream, uint64_t dst, uint64_t src, size_t n) {
  RETURN_IN(ctx, cu.cuMemcpyDtoDAsync(dst, src, n, stream));
}

static int copy_parts(wr_handle stream, uint8_t* host, uint64_t base, const wr_part* parts,
                      size_t n, bool in) {
  enum { kMost = 64 };
  // The flag asks for the copy engines, since no SM may be free.
  wr_copy_attributes how = {.order = WR_CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                            .flags = WR_CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE};
  while (n > 1 && cu.cuMemcpyBatchAsync != NULL) {
    uint64_t near[kMost], far[kMost];
    size_t sizes[kMost], count = 0, first = 0;
    for (; n > 0 && count < kMost; count++, n--, host += parts++->length) {
      near[count] = (uintptr_t)host;
      far[count] = base + parts->offset;
      sizes[count] = parts->length;
    }
    TRY(cu.cuMemcpyBatchAsync(in ? far : near, in ? near : far, sizes, count, &how, &first, 1,
                              stream));
  }
  for (; n > 0; n--, host += parts++->length) {
    TRY(in ? cu.cuMemcpyHtoDAsync(base + parts->offset, host, parts->length, stream)
           : cu.cuMemcpyDtoHAsync(host, base + parts->offset, parts->length, stream));
  }
  return 0;
}

int wr_cu_copy_parts(wr_context ctx, wr_handle stream, uint8_t* host, uint64_t base,
                     const wr_part* parts, size_t n, bool in) {
  RETURN_IN(ctx, copy_parts(stream, host, base, parts, n, in));
}

static int store(wr_handle stream, const wr_word* words, size_t n, bool relaxed, uint64_t gate,
                 uint64_t least) {
  wr_mem_op ops[kBatchLimit];
  while (n > 0 || gate != 0) {
    unsigned count = n < kBatchLimit ? (unsigned)n : kBatchLimit;
    for (unsigned i = 0; i < count; i++) {
      bool wide = words[i].size == 8;
      ops[i] = (wr_mem_op){
          .operation =
              wide ? WR_CU_STREAM_MEM_OP_WRITE_VALUE_64 : WR_CU_STREAM_MEM_OP_WRITE_VALUE_32,
          .address = words[i].addr,
          .value = wide ? words[i].value : (uint32_t)words[i].value,
          .flags = relaxed && !words[i].ordered ? WR_CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER : 0,
      };
    }
    words += count;
    n -= count;
    if (gate != 0 && count < kBatchLimit) {
      ops[count++] = (wr_mem_op){.operation = WR_CU_STREAM_MEM_OP_WAIT_VALUE_64,
                                 .address = gate,
                                 .value = least,
                                 .flags = WR_CU_STREAM_WAIT_VALUE_GEQ};
      gate = 0;
    }
    TRY(cu.cuStreamBatchMemOp(stream, count, ops, 0));
  }
  return 0;
}

int wr_cu_store(wr_context ctx, wr_handle stream, const wr_word* words, size_t n, bool relaxed,
                uint64_t gate, uint64_t least) {
  RETURN_IN(ctx, store(stream, words, n, relaxed, gate, least));
}

// The relaxed mode lets another thread end the capture, and forbids other threads nothing.
int wr_cu_capture_begin(wr_context ctx, wr_handle stream) {
  RETURN_IN(ctx, cu.cuStreamBeginCapture(stream, WR_CU_STREAM_CAPTURE_MODE_RELAXED));
}

static int capture_end(wr_handle stream, wr_handle* exec) {
  wr_handle graph = 0;
  TRY(cu.cuStreamEndCapture(stream, &graph));
  int result = exec != NULL ? cu.cuGraphInstantiateWithFlags(exec, graph, 0) : 0;
  int destroyed = cu.cuGraphDestroy(graph);
  return result != 0 ? result : destroyed;
}

int wr_cu_capture_end(wr_context ctx, wr_handle stream, wr_handle* exec) {
  RETURN_IN(ctx, capture_end(stream, exec));
}

static int is_capturing(wr_handle stream, bool* capturing) {
  int status = 0;
  TRY(cu.cuStreamGetCaptureInfo(stream, &status, NULL, NULL, NULL, NULL));
  *capturing = status != WR_CU_STREAM_CAPTURE_STATUS_NONE;
  return 0;
}

int wr_cu_capturing(wr_context ctx, wr_handle stream, bool* capturing) {
  RETURN_IN(ctx, is_capturing(stream, capturing));
}

static void notify(void* word) { __atomic_fetch_add((uint64_t*)word, 1, __ATOMIC_RELEASE); }

static int capture_notify(wr_handle stream, void* word) {
  int status = 0;
  wr_handle graph = 0, object = 0;
  int result = cu.cuStreamGetCaptureInfo(stream, &status, NULL, &graph, NULL, NULL);
  if (result == 0) {
    result = cu.cuUserObjectCreate(&object, word, notify, 1, WR_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  }
  if (result != 0) {
    notify(word);
    return result;
  }
  result = cu.cuGraphRetainUserObject(graph, object, 1, WR_CU_GRAPH_USER_OBJECT_MOVE);
  if (result != 0) cu.cuUserObjectRelease(object, 1);
  return result;
}

int wr_cu_capture_notify(wr_context ctx, wr_handle stream, uintptr_t word) {
  RETURN_IN(ctx, capture_notify(stream, (void*)word));
}

int wr_cu_graph_launch(wr_context ctx, wr_handle exec, wr_handle stream) {
  RETURN_IN(ctx, cu.cuGraphLaunch(exec, stream));
}

int wr_cu_graph_destroy(wr_context ctx, wr_handle exec) {
  RETURN_IN(ctx, cu.cuGraphExecDestroy(exec));
}

int wr_cu_event_create(wr_context ctx, wr_handle* event) {
  RETURN_IN(ctx, cu.cuEventCreate(event, 0));
}

int wr_cu_event_destroy(wr_context ctx, wr_handle event) {
  RETURN_IN(ctx, cu.cuEventDestroy(event));
}

int wr_cu_event_record(wr_context ctx, wr_handle event, wr_handle stream) {
  RETURN_IN(ctx, cu.cuEventRecord(event, stream));
}

int wr_cu_event_query(wr_context ctx, wr_handle event) { RETURN_IN(ctx, cu.cuEventQuery(event)); }

int wr_cu_event_elapsed(wr_context ctx, wr_handle start, wr_handle end, float* ms) {
  RETURN_IN(ctx, cu.cuEventElapsedTime(ms, start, end));
}

int wr_cu_module_load(wr_context ctx, const uint8_t* image, bool on_all_cores, char* log,
                      size_t log_size, wr_handle* module) {
  int keys[] = {WR_CU_JIT_ERROR_LOG_BUFFER, WR_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                WR_CU_JIT_SPLIT_COMPILE};
  void* values[] = {log, (void*)log_size, 0};
  RETURN_IN(ctx, cu.cuModuleLoadDataEx(module, image, on_all_cores ? 3 : 2, keys, values));
}

int wr_cu_module_unload(wr_context ctx, wr_handle module) {
  RETURN_IN(ctx, cu.cuModuleUnload(module));
}

int wr_cu_function_count(wr_context ctx, wr_handle module, unsigned* n) {
  RETURN_IN(ctx, cu.cuModuleGetFunctionCount(n, module));
}

int wr_cu_functions(wr_context ctx, wr_handle module, wr_handle* functions, unsigned n) {
  RETURN_IN(ctx, cu.cuModuleEnumerateFunctions(functions, n, module));
}

static int function_load(wr_handle f, wr_function_info* info) {
  TRY(cu.cuFuncLoad(f));
  TRY(cu.cuFuncGetName(&info->name, f));
  TRY(cu.cuFuncGetAttribute(&info->max_threads, WR_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, f));
  TRY(cu.cuFuncGetAttribute(&info->static_shared, WR_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, f));
  TRY(cu.cuFuncGetAttribute(&info->local, WR_CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, f));
  return cu.cuFuncGetAttribute(&info->dynamic_shared,
                               WR_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, f);
}

int wr_cu_function_load(wr_context ctx, wr_handle function, wr_function_info* info) {
  RETURN_IN(ctx, function_load(function, info));
}

int wr_cu_function_param(wr_context ctx, wr_handle function, size_t index, size_t* size) {
  size_t offset = 0;
  RETURN_IN(ctx, cu.cuFuncGetParamInfo(function, index, &offset, size));
}

int wr_cu_function_allow_shared(wr_context ctx, wr_handle function, int bytes) {
  RETURN_IN(ctx, cu.cuFuncSetAttribute(function, WR_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       bytes));
}

int wr_cu_occupancy(wr_context ctx, wr_handle function, int threads, size_t shared, int* blocks) {
  RETURN_IN(ctx, cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared));
}

int wr_cu_launch_work(wr_context ctx, wr_handle stream, wr_handle function, unsigned blocks,
                      unsigned threads, wr_work* work) {
  void* params[] = {work};
  RETURN_IN(ctx, cu.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, params, NULL));
}

int wr_cu_launch(wr_context ctx, wr_handle stream, wr_handle function, wr_shape s, uint8_t* args,
                 const size_t* sizes, size_t n) {
  void* params[n + 1];
  for (size_t i = 0; i < n; i++) {
    params[i] = args;
    args += sizes[i];
  }
  if (s.cooperative) {
    RETURN_IN(ctx, cu.cuLaunchCooperativeKernel(function, s.grid[0], s.grid[1], s.grid[2],
                                                s.block[0], s.block[1], s.block[2], s.shared,
                                                stream, n > 0 ? params : NULL));
  }
  if (s.early) {
    wr_launch_attribute attribute = {.id = WR_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                     .value = {1}};
    const wr_launch_config config = {{s.grid[0], s.grid[1], s.grid[2]},
                                     {s.block[0], s.block[1], s.block[2]},
                                     s.shared,
                                     stream,
                                     &attribute,
                                     1};
    RETURN_IN(ctx, cu.cuLaunchKernelEx(&config, function, params, NULL));
  }
  RETURN_IN(ctx,
            cu.cuLaunchKernel(function, s.grid[0], s.grid[1], s.grid[2], s.block[0], s.block[1],
                              s.block[2], s.shared, stream, n > 0 ? params : NULL, NULL));
}
