// The part of the CUDA driver API that warprail uses, declared here so that building needs no
// toolkit. testdata/abi_check.cc compares every line with cuda.h.
#ifndef WARPRAIL_CUDRV_DRIVER_H_
#define WARPRAIL_CUDRV_DRIVER_H_

#include <stddef.h>
#include <stdint.h>

// A context, stream, event, module or function. An integer, so that Go never takes it for a
// pointer.
typedef uintptr_t wr_handle;

// The write-value and wait-value members of CUstreamBatchMemOpParams, padded to that union's size.
typedef struct {
  uint32_t operation;
  uint32_t unused;
  uint64_t address;
  uint64_t value;
  uint32_t flags;
  uint32_t pad[5];
} wr_mem_op;

// CUmemLocation.
typedef struct {
  int type;
  int id;
} wr_location;

// CUmemcpyAttributes.
typedef struct {
  int order;
  wr_location from, to;
  unsigned flags;
} wr_copy_attributes;

// CUDA_MEMCPY2D.
typedef struct {
  struct {
    size_t x, y;
    int type;
    const void* host;
    uint64_t device;
    wr_handle array;
    size_t pitch;
  } from, to;
  size_t width, height;
} wr_copy_2d;

// CUmemAllocationProp.
typedef struct {
  int type, handle_types;
  wr_location location;
  void* unused;
  unsigned char compression, for_rdma, pad[6];
} wr_allocation;

// CUmemAccessDesc.
typedef struct {
  wr_location location;
  int flags;
} wr_access;

typedef struct {
  int id, pad;
  uint64_t value[8];
} wr_launch_attribute;

typedef struct {
  unsigned grid[3], block[3], shared;
  wr_handle stream;
  wr_launch_attribute* attributes;
  unsigned attribute_count;
} wr_launch_config;

// clang-format off
#define WR_CU_CONSTANTS(X)                                       \
  X(CUDA_ERROR_INVALID_VALUE, 1)                                 \
  X(CUDA_ERROR_STUB_LIBRARY, 34)                                 \
  X(CUDA_ERROR_NO_DEVICE, 100)                                   \
  X(CUDA_ERROR_INVALID_DEVICE, 101)                              \
  X(CUDA_ERROR_NOT_READY, 600)                                   \
  X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)                        \
  X(CUDA_ERROR_NOT_SUPPORTED, 801)                               \
  X(CUDA_ERROR_SYSTEM_NOT_READY, 802)                            \
  X(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)                      \
  X(CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, 804)              \
  X(CUDA_ERROR_MPS_CONNECTION_FAILED, 805)                       \
  X(CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED, 809)                 \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)            \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)            \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)   \
  X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)    \
  X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1)              \
  X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0)       \
  X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100)               \
  X(CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100)               \
  X(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1)                      \
  X(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)                         \
  X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117) \
  X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                  \
  X(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1)                      \
  X(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 3)                       \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)          \
  X(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 89)           \
  X(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, 100) \
  X(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, 3)          \
  X(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, 3)                     \
  X(CU_MEM_ADVISE_SET_ACCESSED_BY, 5)                            \
  X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103) \
  X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110) \
  X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                       \
  X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                            \
  X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                 \
  X(CU_CTX_SYNC_MEMOPS, 0x80)                                    \
  X(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 91) \
  X(CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 133)                        \
  X(CU_MEM_ATTACH_GLOBAL, 1)                                     \
  X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                              \
  X(CU_MEM_LOCATION_TYPE_HOST, 2)                                \
  X(CU_JIT_ERROR_LOG_BUFFER, 5)                                  \
  X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                       \
  X(CU_JIT_SPLIT_COMPILE, 34)                                    \
  X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)    \
  X(CU_LIMIT_STACK_SIZE, 0)                                      \
  X(CU_LIMIT_PRINTF_FIFO_SIZE, 1)                                \
  X(CU_LIMIT_MALLOC_HEAP_SIZE, 2)                                \
  X(CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE, 1)               \
  X(CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, 1)                        \
  X(CU_MEMHOSTALLOC_PORTABLE, 1)                                 \
  X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                                \
  X(CU_MEMHOSTREGISTER_PORTABLE, 1)                              \
  X(CU_MEMHOSTREGISTER_DEVICEMAP, 2)                             \
  X(CU_MEMORYTYPE_DEVICE, 2)                                     \
  X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                         \
  X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                          \
  X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                      \
  X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                   \
  X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                         \
  X(CU_STREAM_NON_BLOCKING, 1)                                   \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                           \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                            \
  X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                        \
  X(CU_GRAPH_USER_OBJECT_MOVE, 1)                                \
  X(CU_STREAM_WAIT_VALUE_GEQ, 0)                                 \
  X(CU_STREAM_MEM_OP_WAIT_VALUE_64, 4)                           \
  X(CU_STREAM_MEM_OP_WRITE_VALUE_32, 2)                          \
  X(CU_STREAM_MEM_OP_WRITE_VALUE_64, 5)                          \
  X(CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER, 1)

// Name, the CUDA version that introduced the ABI declared here, and parameters. All return a
// CUresult. A symbol newer than the installed driver stays null.
#define WR_CU_SYMBOLS(X)                                                                    \
  X(cuInit, 2000, (unsigned))                                                               \
  X(cuGetErrorName, 6000, (int, const char**))                                              \
  X(cuGetErrorString, 6000, (int, const char**))                                            \
  X(cuDeviceGetCount, 2000, (int*))                                                         \
  X(cuDeviceGet, 2000, (int*, int))                                                         \
  X(cuDeviceGetName, 2000, (char*, int, int))                                               \
  X(cuDeviceGetPCIBusId, 4010, (char*, int, int))                                           \
  X(cuDeviceGetAttribute, 2000, (int*, int, int))                                           \
  X(cuDeviceTotalMem, 3020, (size_t*, int))                                                 \
  X(cuDevicePrimaryCtxRetain, 7000, (wr_handle*, int))                                      \
  X(cuCtxCreate, 3020, (wr_handle*, unsigned, int))                                         \
  X(cuCtxGetId, 12000, (wr_handle, uint64_t*))                                              \
  X(cuCtxGetCurrent, 4000, (wr_handle*))                                                    \
  X(cuCtxSetCurrent, 4000, (wr_handle))                                                     \
  X(cuCtxGetDevice, 2000, (int*))                                                           \
  X(cuCtxPushCurrent, 4000, (wr_handle))                                                    \
  X(cuCtxPopCurrent, 4000, (wr_handle*))                                                    \
  X(cuCtxSynchronize, 2000, (void))                                                         \
  X(cuCtxGetFlags, 7000, (unsigned*))                                                       \
  X(cuCtxSetFlags, 12010, (unsigned))                                                       \
  X(cuMemcpy2DAsync, 3020, (const wr_copy_2d*, wr_handle))                                  \
  X(cuCtxGetLimit, 3010, (size_t*, int))                                                    \
  X(cuCtxSetLimit, 3010, (int, size_t))                                                     \
  X(cuCtxGetStreamPriorityRange, 5050, (int*, int*))                                        \
  X(cuMemAlloc, 3020, (uint64_t*, size_t))                                                  \
  X(cuMemFree, 3020, (uint64_t))                                                            \
  X(cuMemAddressReserve, 10020, (uint64_t*, size_t, size_t, uint64_t, uint64_t))            \
  X(cuMemAddressFree, 10020, (uint64_t, size_t))                                            \
  X(cuMemCreate, 10020, (uint64_t*, size_t, const wr_allocation*, uint64_t))                \
  X(cuMemRelease, 10020, (uint64_t))                                                        \
  X(cuMemMap, 10020, (uint64_t, size_t, size_t, uint64_t, uint64_t))                        \
  X(cuMemUnmap, 10020, (uint64_t, size_t))                                                  \
  X(cuMemSetAccess, 10020, (uint64_t, size_t, const wr_access*, size_t))                    \
  X(cuMemExportToShareableHandle, 10020, (void*, uint64_t, int, uint64_t))                  \
  X(cuMemImportFromShareableHandle, 10020, (uint64_t*, void*, int))                         \
  X(cuMemHostAlloc, 2020, (void**, size_t, unsigned))                                       \
  X(cuMemFreeHost, 2000, (void*))                                                           \
  X(cuMemHostRegister, 6050, (void*, size_t, unsigned))                                     \
  X(cuMemHostUnregister, 4000, (void*))                                                     \
  X(cuMemHostGetDevicePointer, 3020, (uint64_t*, void*, unsigned))                          \
  X(cuPointerGetAttributes, 7000, (unsigned, int*, void**, uint64_t))                       \
  X(cuPointerSetAttribute, 6000, (const void*, int, uint64_t))                              \
  X(cuMemGetHandleForAddressRange, 11070, (void*, uint64_t, size_t, int, uint64_t))         \
  X(cuFlushGPUDirectRDMAWrites, 11030, (int, int))                                          \
  X(cuMemcpyHtoDAsync, 3020, (uint64_t, const void*, size_t, wr_handle))                    \
  X(cuMemcpyDtoHAsync, 3020, (void*, uint64_t, size_t, wr_handle))                          \
  X(cuMemcpyDtoDAsync, 3020, (uint64_t, uint64_t, size_t, wr_handle))                       \
  X(cuMemcpyBatchAsync, 13000, (uint64_t*, uint64_t*, size_t*, size_t, wr_copy_attributes*, \
                                size_t*, size_t, wr_handle))                                \
  X(cuMemAllocManaged, 6000, (uint64_t*, size_t, unsigned))                                 \
  X(cuMemAdvise, 12020, (uint64_t, size_t, int, wr_location))                               \
  X(cuDeviceCanAccessPeer, 4000, (int*, int, int))                                          \
  X(cuDeviceGetP2PAttribute, 8000, (int*, int, int, int))                                   \
  X(cuStreamCreateWithPriority, 5050, (wr_handle*, unsigned, int))                          \
  X(cuStreamDestroy, 4000, (wr_handle))                                                     \
  X(cuStreamGetCtx, 9020, (wr_handle, wr_handle*))                                          \
  X(cuStreamGetId, 12000, (wr_handle, uint64_t*))                                           \
  X(cuStreamQuery, 2000, (wr_handle))                                                       \
  X(cuStreamSynchronize, 2000, (wr_handle))                                                 \
  X(cuStreamWaitEvent, 3020, (wr_handle, wr_handle, unsigned))                              \
  X(cuStreamBatchMemOp, 11070, (wr_handle, unsigned, wr_mem_op*, unsigned))                 \
  X(cuThreadExchangeStreamCaptureMode, 10010, (int*))                                       \
  X(cuStreamBeginCapture, 10010, (wr_handle, int))                                          \
  X(cuStreamEndCapture, 10000, (wr_handle, wr_handle*))                                     \
  X(cuStreamGetCaptureInfo, 11030, (wr_handle, int*, uint64_t*, wr_handle*,                 \
                                    const wr_handle**, size_t*))                            \
  X(cuUserObjectCreate, 11030, (wr_handle*, void*, void (*)(void*), unsigned, unsigned))    \
  X(cuUserObjectRelease, 11030, (wr_handle, unsigned))                                      \
  X(cuGraphRetainUserObject, 11030, (wr_handle, wr_handle, unsigned, unsigned))             \
  X(cuGraphInstantiateWithFlags, 11040, (wr_handle*, wr_handle, uint64_t))                  \
  X(cuGraphLaunch, 10000, (wr_handle, wr_handle))                                           \
  X(cuGraphDestroy, 10000, (wr_handle))                                                     \
  X(cuGraphExecDestroy, 10000, (wr_handle))                                                 \
  X(cuEventCreate, 2000, (wr_handle*, unsigned))                                            \
  X(cuEventDestroy, 4000, (wr_handle))                                                      \
  X(cuEventRecord, 2000, (wr_handle, wr_handle))                                            \
  X(cuEventQuery, 2000, (wr_handle))                                                        \
  X(cuEventElapsedTime, 2000, (float*, wr_handle, wr_handle))                               \
  X(cuModuleLoadDataEx, 2010, (wr_handle*, const void*, unsigned, int*, void**))            \
  X(cuModuleUnload, 2000, (wr_handle))                                                      \
  X(cuModuleGetFunctionCount, 12040, (unsigned*, wr_handle))                                \
  X(cuModuleEnumerateFunctions, 12040, (wr_handle*, unsigned, wr_handle))                   \
  X(cuFuncLoad, 12040, (wr_handle))                                                         \
  X(cuFuncGetName, 12030, (const char**, wr_handle))                                        \
  X(cuFuncGetParamInfo, 12040, (wr_handle, size_t, size_t*, size_t*))                       \
  X(cuFuncGetAttribute, 2020, (int*, int, wr_handle))                                       \
  X(cuFuncSetAttribute, 9000, (wr_handle, int, int))                                        \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050, (int*, wr_handle, int, size_t))      \
  X(cuLaunchCooperativeKernel, 9000, (wr_handle, unsigned, unsigned, unsigned, unsigned,    \
                                      unsigned, unsigned, unsigned, wr_handle, void**))     \
  X(cuLaunchKernelEx, 11060, (const wr_launch_config*, wr_handle, void**, void**))          \
  X(cuLaunchKernel, 4000, (wr_handle, unsigned, unsigned, unsigned, unsigned, unsigned,     \
                           unsigned, unsigned, wr_handle, void**, void**))
// clang-format on

// cuDriverGetVersion and cuGetProcAddress_v2, the two entry points that are looked up in the file.
typedef int (*wr_driver_version_fn)(int*);
typedef int (*wr_proc_address_fn)(const char*, void**, int, uint64_t, int*);

#define WR_ENUMERATOR(name, value) WR_##name = value,
enum { WR_CU_CONSTANTS(WR_ENUMERATOR) };
#undef WR_ENUMERATOR

#endif  // WARPRAIL_CUDRV_DRIVER_H_
