#include "shim.h"

#include <errno.h>

void wr_gdr_version(const wr_gdr_library* lib, int* major, int* minor) {
  lib->gdr_runtime_get_version(major, minor);
}

void* wr_gdr_open(const wr_gdr_library* lib) { return lib->gdr_open(); }

int wr_gdr_close(const wr_gdr_library* lib, void* connection) { return lib->gdr_close(connection); }

int wr_gdr_map(wr_gdr_mapping* m, uint64_t address, const char** call) {
  const wr_gdr_library* lib = m->lib;
  *call = "gdr_pin_buffer";
  int code = lib->gdr_pin_buffer(m->connection, address, m->length, 0, 0, &m->pin);
  if (code) return code;
  wr_gdr_info info = {0};
  *call = "gdr_get_info";
  code = lib->gdr_get_info(m->connection, m->pin, &info);
  if (!code && (info.address != address || info.length < m->length)) code = ERANGE;
  if (!code) {
    *call = "gdr_map";
    code = lib->gdr_map(m->connection, m->pin, &m->pages, m->length);
  }
  if (code) lib->gdr_unpin_buffer(m->connection, m->pin);
  return code;
}

int wr_gdr_unmap(const wr_gdr_mapping* m) {
  int unmapped = m->lib->gdr_unmap(m->connection, m->pin, m->pages, m->length);
  int unpinned = m->lib->gdr_unpin_buffer(m->connection, m->pin);
  return unmapped ? unmapped : unpinned;
}

// The library may split a copy anywhere unless it is one aligned word, or whole 8-byte words. This
// gives the longest such copy at the start of a range.
static size_t whole_words(size_t offset, size_t n) {
  size_t size = 8;
  while (size > n || offset % size != 0) size /= 2;
  return size == 8 ? n & ~(size_t)7 : size;
}

int wr_gdr_write(const wr_gdr_mapping* m, size_t offset, const char* src, size_t n) {
  int code = 0;
  for (size_t done = 0, size; done < n && !code; done += size) {
    size = whole_words(offset + done, n - done);
    code = m->lib->gdr_copy_to_mapping(m->pin, (char*)m->pages + offset + done, src + done, size);
  }
  return code;
}

// Loads from write-combined memory may pass earlier accesses, and streaming ones may be served
// from a line that an earlier read fetched. A C11 fence covers ordinary memory only.
static void fence_bus(void) {
#if defined(__x86_64__)
  __asm__ volatile("mfence" : : : "memory");
#elif defined(__aarch64__)
  __asm__ volatile("dsb sy" : : : "memory");
#else
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

int wr_gdr_read(const wr_gdr_mapping* m, char* dst, size_t offset, size_t n) {
  int code = 0;
  fence_bus();
  for (size_t done = 0, size; done < n && !code; done += size) {
    size = whole_words(offset + done, n - done);
    code = m->lib->gdr_copy_from_mapping(m->pin, dst + done, (char*)m->pages + offset + done, size);
  }
  fence_bus();
  return code;
}
