// <shmem.h>: set-up, queries, memory, ordering, locks, and the extensions to those.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <warprail/c/pointer.h>

#include "shmem_handles.h"

bool openshmem_check_host(const char* call, const void* pointer, const char* name) {
  return warprail_check_host(call, (uintptr_t)pointer, name);
}

// Prints what OpenSHMEM's variables ask for.
static void print_info(void) {
  const bool info = getenv("SHMEM_INFO") != NULL;
  if (info || getenv("SHMEM_VERSION") != NULL) {
    printf("%s, OpenSHMEM %d.%d\n", SHMEM_VENDOR_STRING, SHMEM_MAJOR_VERSION, SHMEM_MINOR_VERSION);
  }
  if (info) {
    puts(
        "SHMEM_VERSION         if set, print the version at start-up\n"
        "SHMEM_INFO            if set, print this list too\n"
        "SHMEM_SYMMETRIC_SIZE  a cap on each PE's host heap, such as 512M or 1.5G\n"
        "SHMEM_DEBUG           ignored; set WARPRAIL_LOG=debug");
  }
}

static int join(const char* call, const warprail_bootstrap* bootstrap) {
  const bool first = warprail_state() == WARPRAIL_UNJOINED;
  const int code = warprail_join(call, WARPRAIL_AS_OPENSHMEM, bootstrap);
  if (code == 0 && first && warprail_team_rank(call, WARPRAIL_WORLD) == 0) print_info();
  return code;
}

void shmem_init(void) { join(__func__, NULL); }

int shmem_init_thread(int requested, int* provided) {
  if (requested < SHMEM_THREAD_SINGLE || requested > SHMEM_THREAD_MULTIPLE) {
    warprail_fail(__func__, WARPRAIL_OUT_OF_RANGE, "%d is no SHMEM_THREAD_ level", requested);
    return WARPRAIL_OUT_OF_RANGE;
  }
  if (provided != NULL && !openshmem_check_host(__func__, provided, "provided")) {
    return WARPRAIL_OUT_OF_RANGE;
  }
  if (provided != NULL) *provided = SHMEM_THREAD_MULTIPLE;
  return join(__func__, NULL);
}

int shmemx_init_all_gather(int rank, int size, shmemx_all_gather_t all_gather, void* arg) {
  if (!openshmem_check_host(__func__, all_gather, "all_gather")) return WARPRAIL_OUT_OF_RANGE;
  return join(__func__, &(warprail_bootstrap){
                            .rank = rank, .size = size, .all_gather = all_gather, .arg = arg});
}

void shmem_query_thread(int* provided) {
  if (openshmem_check_host(__func__, provided, "provided")) *provided = SHMEM_THREAD_MULTIPLE;
}

void shmem_finalize(void) {
  warprail_finalize(__func__);
  if (warprail_state() == WARPRAIL_UNJOINED) openshmem_drop_handles();
}

void shmem_global_exit(int status) { warprail_exit(status); }
int shmem_my_pe(void) { return warprail_team_rank(__func__, WARPRAIL_WORLD); }
int shmem_n_pes(void) { return warprail_team_size(__func__, WARPRAIL_WORLD); }

static bool is_pe(const char* call, int pe) {
  return pe >= 0 && pe < warprail_team_size(call, WARPRAIL_WORLD);
}

int shmem_pe_accessible(int pe) { return is_pe(__func__, pe); }

int shmem_addr_accessible(const void* addr, int pe) {
  return is_pe(__func__, pe) && warprail_memory_of(__func__, addr) != WARPRAIL_NO_MEMORY;
}

void* shmem_ptr(const void* dest, int pe) { return warprail_ptr(__func__, dest, pe); }

void shmem_info_get_version(int* major, int* minor) {
  if (!openshmem_check_host(__func__, major, "major") ||
      !openshmem_check_host(__func__, minor, "minor"))
    return;
  *major = SHMEM_MAJOR_VERSION;
  *minor = SHMEM_MINOR_VERSION;
}

void shmem_info_get_name(char* name) {
  if (openshmem_check_host(__func__, name, "name")) strcpy(name, SHMEM_VENDOR_STRING);
}

// The standard has this do nothing, so that a profiler can replace it.
void shmem_pcontrol(int level, ...) { (void)level; }

void* shmem_malloc(size_t size) {
  return warprail_alloc(__func__, WARPRAIL_HOST_MEMORY, size, 1, 0);
}

void* shmem_malloc_with_hints(size_t size, long hints) {
  (void)hints;
  return warprail_alloc(__func__, WARPRAIL_HOST_MEMORY, size, 1, 0);
}

void* shmem_calloc(size_t count, size_t size) {
  return warprail_alloc(__func__, WARPRAIL_HOST_MEMORY, count, size, 0);
}

void* shmem_align(size_t alignment, size_t size) {
  return warprail_alloc(__func__, WARPRAIL_HOST_MEMORY, size, 1, alignment);
}

void* shmemx_malloc_device(size_t size) {
  return warprail_alloc(__func__, WARPRAIL_DEVICE_MEMORY, size, 1, 0);
}

void* shmemx_align_device(size_t alignment, size_t size) {
  return warprail_alloc(__func__, WARPRAIL_DEVICE_MEMORY, size, 1, alignment);
}

void* shmem_realloc(void* ptr, size_t size) { return warprail_realloc(__func__, ptr, size); }
void shmem_free(void* ptr) { warprail_free(__func__, ptr); }

int shmemx_register(void* pointer, size_t size) {
  return warprail_register(__func__, pointer, size);
}
int shmemx_unregister(void* pointer) { return warprail_unregister(__func__, pointer); }

void shmem_fence(void) { warprail_fence(__func__); }
void shmem_quiet(void) { warprail_quiet(__func__); }

void shmem_set_lock(long* lock) { warprail_lock(__func__, lock); }
int shmem_test_lock(long* lock) { return !warprail_try_lock(__func__, lock); }
void shmem_clear_lock(long* lock) { warprail_unlock(__func__, lock); }

int shmemx_kernel_context(warprail_context* context) {
  if (!openshmem_check_host(__func__, context, "context")) return WARPRAIL_OUT_OF_RANGE;
  return warprail_kernel_context(__func__, context);
}

void shmemx_set_error_handler(shmemx_error_handler_t handler, void* arg) {
  warprail_on_error(handler, arg);
}

int shmemx_acknowledge(void) { return warprail_acknowledge(__func__); }
