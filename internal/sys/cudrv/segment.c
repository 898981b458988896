// The virtual memory calls. They need no context, and no other thread's call blocks them.
#include "call.h"

int wr_cu_reserve(size_t n, size_t alignment, uint64_t* ptr) {
  RETURN_ANYWHERE(cu.cuMemAddressReserve(ptr, n, alignment, 0, 0));
}

int wr_cu_unreserve(uint64_t ptr, size_t n) { RETURN_ANYWHERE(cu.cuMemAddressFree(ptr, n)); }

static int create(int ordinal, size_t n, uint64_t* memory) {
  int dev = 0, shareable = 0, for_rdma = 0;
  TRY(cu.cuDeviceGet(&dev, ordinal));
  TRY(cu.cuDeviceGetAttribute(
      &shareable, WR_CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, dev));
  TRY(cu.cuDeviceGetAttribute(&for_rdma,
                              WR_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, dev));
  const wr_allocation kind = {
      .type = WR_CU_MEM_ALLOCATION_TYPE_PINNED,
      .handle_types = shareable ? WR_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
      .location = {WR_CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
      .for_rdma = for_rdma != 0,
  };
  return cu.cuMemCreate(memory, n, &kind, 0);
}

int wr_cu_create_memory(int ordinal, size_t n, uint64_t* memory) {
  RETURN_ANYWHERE(create(ordinal, n, memory));
}

int wr_cu_release_memory(uint64_t memory) { RETURN_ANYWHERE(cu.cuMemRelease(memory)); }

int wr_cu_export_memory(uint64_t memory, int* fd) {
  RETURN_ANYWHERE(
      cu.cuMemExportToShareableHandle(fd, memory, WR_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
}

int wr_cu_import_memory(int fd, uint64_t* memory) {
  RETURN_ANYWHERE(cu.cuMemImportFromShareableHandle(memory, (void*)(intptr_t)fd,
                                                    WR_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
}

int wr_cu_map(uint64_t ptr, size_t n, uint64_t memory) {
  RETURN_ANYWHERE(cu.cuMemMap(ptr, n, 0, memory, 0));
}

int wr_cu_unmap(uint64_t ptr, size_t n) { RETURN_ANYWHERE(cu.cuMemUnmap(ptr, n)); }

int wr_cu_allow(int ordinal, uint64_t ptr, size_t n) {
  const wr_access access = {{WR_CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                            WR_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  RETURN_ANYWHERE(cu.cuMemSetAccess(ptr, n, &access, 1));
}
