// The part of GDRCopy's interface, version 2, that warprail uses. Its calls return 0 or an errno.
#ifndef WARPRAIL_GDRCOPY_SHIM_H
#define WARPRAIL_GDRCOPY_SHIM_H

#include <stddef.h>
#include <stdint.h>

// A pinned range. It is passed by value.
typedef struct {
  unsigned long id;
} wr_gdr_pin;

// The fields that every version of gdr_info starts with, and room for the others.
typedef struct {
  uint64_t address, length;
  uint64_t rest[6];
} wr_gdr_info;

#define WR_GDR_SYMBOLS(X)                                                                 \
  X(void*, gdr_open, (void))                                                              \
  X(int, gdr_close, (void*))                                                              \
  X(int, gdr_pin_buffer, (void*, unsigned long, size_t, uint64_t, uint32_t, wr_gdr_pin*)) \
  X(int, gdr_unpin_buffer, (void*, wr_gdr_pin))                                           \
  X(int, gdr_map, (void*, wr_gdr_pin, void**, size_t))                                    \
  X(int, gdr_unmap, (void*, wr_gdr_pin, void*, size_t))                                   \
  X(int, gdr_get_info, (void*, wr_gdr_pin, wr_gdr_info*))                                 \
  X(int, gdr_copy_to_mapping, (wr_gdr_pin, void*, const void*, size_t))                   \
  X(int, gdr_copy_from_mapping, (wr_gdr_pin, void*, const void*, size_t))                 \
  X(void, gdr_runtime_get_version, (int*, int*))

#define WR_GDR_POINTER(result, name, params) result(*name) params;
#define WR_GDR_NAME(result, name, params) #name " "
#define WR_GDR_NAMES WR_GDR_SYMBOLS(WR_GDR_NAME)
typedef struct {
  WR_GDR_SYMBOLS(WR_GDR_POINTER)
} wr_gdr_library;

typedef struct {
  const wr_gdr_library* lib;
  void* connection;
  wr_gdr_pin pin;
  void* pages;
  size_t length;
} wr_gdr_mapping;

void wr_gdr_version(const wr_gdr_library* lib, int* major, int* minor);
void* wr_gdr_open(const wr_gdr_library* lib);
int wr_gdr_close(const wr_gdr_library* lib, void* connection);

// Pins and maps m->length bytes of whole pages. On failure nothing stays pinned, and *call names
// the call that failed.
int wr_gdr_map(wr_gdr_mapping* m, uint64_t address, const char** call);
int wr_gdr_unmap(const wr_gdr_mapping* m);

int wr_gdr_write(const wr_gdr_mapping* m, size_t offset, const char* src, size_t n);
int wr_gdr_read(const wr_gdr_mapping* m, char* dst, size_t offset, size_t n);

#endif
