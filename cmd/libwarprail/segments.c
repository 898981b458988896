// Finds the executable's globals: the pages of its segments that stay writable after relocation.
#define _GNU_SOURCE
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "globals.h"

static uintptr_t page_start(uintptr_t at) { return at & -(uintptr_t)getpagesize(); }
static uintptr_t page_end(uintptr_t at) { return page_start(at + (uintptr_t)getpagesize() - 1); }

// Adds pages that lie after all earlier ones. If they touch the last segment they become part of
// it, so that a transfer may run from one into the other.
static void add_pages(wr_globals* found, uintptr_t start, uintptr_t end, int protection) {
  if (start >= end) return;
  wr_segment* last = found->count == 0 ? NULL : &found->segments[found->count - 1];
  if (last != NULL && start <= last->pages.base + last->pages.size) {
    last->pages.size = end - last->pages.base;
    last->protection |= protection;
  } else if (found->count == WR_MAX_SEGMENTS) {
    found->too_many = true;
    return;
  } else {
    last = &found->segments[found->count++];
    *last = (wr_segment){.pages = {start, end - start}, .offset = found->size, protection};
  }
  found->size = last->offset + last->pages.size;
}

static int note_executable(struct dl_phdr_info* info, size_t size, void* found) {
  (void)size;
  uintptr_t relro_start = 0, relro_end = 0;  // the pages that the loader makes read-only
  const ElfW(Phdr)* first = info->dlpi_phdr, *last = first + info->dlpi_phnum;
  for (const ElfW(Phdr)* h = first; h < last; h++) {
    if (h->p_type != PT_GNU_RELRO) continue;
    relro_start = page_start(info->dlpi_addr + h->p_vaddr);
    relro_end = page_start(info->dlpi_addr + h->p_vaddr + h->p_memsz);
  }
  for (const ElfW(Phdr)* h = first; h < last; h++) {  // ELF lists them in the order of addresses
    if (h->p_type != PT_LOAD || (h->p_flags & PF_W) == 0 || h->p_memsz == 0) continue;
    const uintptr_t start = page_start(info->dlpi_addr + h->p_vaddr);
    const uintptr_t end = page_end(info->dlpi_addr + h->p_vaddr + h->p_memsz);
    const int protection = PROT_READ | PROT_WRITE | (h->p_flags & PF_X ? PROT_EXEC : 0);
    add_pages(found, start, end < relro_start ? end : relro_start, protection);
    add_pages(found, start > relro_end ? start : relro_end, end, protection);
  }
  return 1;  // the executable comes first
}

wr_globals wr_find_globals(void) {
  wr_globals found = {0};
  dl_iterate_phdr(note_executable, &found);
  return found;
}
