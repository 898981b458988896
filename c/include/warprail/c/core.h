/* The untyped calls of libwarprail, on which <shmem.h> and <nvshmem.h> are built. Call those
   instead.

   `call` is the name that a failure's message gives. A failure ends the job, unless the program has
   set an error handler: then the call returns after it, never with a value that means success.
   A PE is a rank in the job, and a symmetric address is one in this PE's heaps or its globals.

   Programs inline calls of these. So a change to a signature, a struct or a number here must raise
   WARPRAIL_ABI_VERSION, as one in abi.h does. */
#ifndef WARPRAIL_C_CORE_H
#define WARPRAIL_C_CORE_H

#include <stddef.h>
#include <stdint.h>
#include <warprail/abi.h>
#include <warprail/c/abi_check.h>
#include <warprail/version.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Errors. The codes are abi.h's statuses, and this one. */
enum { WARPRAIL_NOT_SUPPORTED = 7 };
typedef void (*warprail_error_handler)(int code, const char* message, void* arg);
/* NULL restores the default. */
void warprail_on_error(warprail_error_handler handler, void* arg);
/* Fails a call for a reason that its caller has found. */
void warprail_fail(const char* call, int code, const char* format, ...)
    __attribute__((format(printf, 3, 4)));
/* Clears the error that sticks to the PE. Returns its code, or 0 if there was none. */
int warprail_acknowledge(const char* call);

/* Start and end. A job is joined, and then opened: that takes the GPU and makes the heaps. */
enum { WARPRAIL_UNJOINED, WARPRAIL_JOINED, WARPRAIL_OPEN };
enum {
  WARPRAIL_AS_OPENSHMEM, /* opens at once; globals are symmetric, and a GPU is optional */
  WARPRAIL_AS_NVSHMEM    /* takes the caller's current GPU; with none yet, the first call that needs
                            a heap or a peer opens */
};
enum { WARPRAIL_ID_BYTES = 128 };

/* How to find the other PEs without a launcher: by a unique id, or else through all_gather, which
   fills `all` with every PE's bytes in the order of their ranks, and returns 0. */
typedef struct warprail_bootstrap {
  int rank, size;
  const void* id;
  int (*all_gather)(const void* mine, void* all, size_t bytes, void* arg);
  void* arg;
} warprail_bootstrap;

/* Each returns 0 or an error's code. `bootstrap` is NULL under a launcher. Joins nest, and the last
   warprail_finalize leaves the job after a barrier. */
int warprail_make_id(const char* call, void* id);
int warprail_join(const char* call, int as, const warprail_bootstrap* bootstrap);
int warprail_open(const char* call);
int warprail_finalize(const char* call);
int warprail_state(void);
/* Ends every PE with that status. */
void warprail_exit(int status) __attribute__((noreturn));

/* Memory. Allocation is collective, includes a barrier, and zeroes. It gives NULL on every PE if
   the heap is full, and for no bytes. An alignment is 0 or a power of two. */
enum { WARPRAIL_NO_MEMORY = -1, WARPRAIL_HOST_MEMORY, WARPRAIL_DEVICE_MEMORY };
void* warprail_alloc(const char* call, int memory, size_t count, size_t size, size_t alignment);
void* warprail_realloc(const char* call, void* pointer, size_t bytes);
void warprail_free(const char* call, void* pointer);
/* Which kind of symmetric memory an address is in. */
int warprail_memory_of(const char* call, const void* pointer);
/* Where a mapped PE, or this one, has that place; else NULL. */
void* warprail_ptr(const char* call, const void* pointer, int pe);
/* Lets kernels use host or device memory as the local end of a transfer. Each returns 0 or an
 * error's code, and never ends the job. */
int warprail_register(const char* call, void* pointer, size_t bytes);
int warprail_unregister(const char* call, void* pointer);

/* One-sided calls. The local end is any host memory, either heap, or any memory of the PE's GPU.
   Strides count elements, from 1 up. */
enum { WARPRAIL_BLOCKING, WARPRAIL_NBI };
enum { WARPRAIL_SIGNAL_SET, WARPRAIL_SIGNAL_ADD };
void warprail_put(const char* call, void* dest, const void* source, size_t count, size_t size,
                  int pe, int mode);
void warprail_get(const char* call, void* dest, const void* source, size_t count, size_t size,
                  int pe, int mode);
/* One element of 1, 2, 4 or 8 bytes, in the low end of a word. */
void warprail_p(const char* call, void* dest, uint64_t bits, size_t size, int pe);
uint64_t warprail_g(const char* call, const void* source, size_t size, int pe);
void warprail_iput(const char* call, void* dest, const void* source, ptrdiff_t dest_stride,
                   ptrdiff_t source_stride, size_t count, size_t size, int pe);
void warprail_iget(const char* call, void* dest, const void* source, ptrdiff_t dest_stride,
                   ptrdiff_t source_stride, size_t count, size_t size, int pe);
/* With no bytes, dest and source are ignored. */
void warprail_put_signal(const char* call, void* dest, const void* source, size_t count,
                         size_t size, uint64_t* word, uint64_t value, int op, int pe, int mode);
/* kind is one of abi.h's, with its width. warprail_update does not wait. */
void warprail_update(const char* call, void* word, int kind, uint64_t operand, int pe);
uint64_t warprail_fetch(const char* call, const void* word, int kind, uint64_t operand,
                        uint64_t comparand, int pe);
void warprail_fence(const char* call);
void warprail_quiet(const char* call);

/* Waits and tests, on integers of 2, 4 or 8 bytes in this PE's symmetric memory. */
enum { WARPRAIL_EQ, WARPRAIL_NE, WARPRAIL_GT, WARPRAIL_GE, WARPRAIL_LT, WARPRAIL_LE };
enum { WARPRAIL_ALL, WARPRAIL_ANY, WARPRAIL_SOME };
typedef struct warprail_condition {
  const void* words;
  size_t count, size;
  int is_signed, cmp;
  const void* values; /* one, or with `each` one for each word */
  int each;
  const int* skip; /* may be NULL */
  int which;
  size_t* indices; /* for WARPRAIL_SOME */
} warprail_condition;
/* Each returns what OpenSHMEM's test does: ALL 1 or 0, ANY an index or SIZE_MAX, SOME a count. */
size_t warprail_wait(const char* call, const warprail_condition* condition);
size_t warprail_test(const char* call, const warprail_condition* condition);
/* Each returns the word that it saw. */
uint64_t warprail_signal_wait(const char* call, const uint64_t* word, int cmp, uint64_t value);
uint64_t warprail_signal_fetch(const char* call, const uint64_t* word);

/* Locks, shared with kernels' and Go's. warprail_try_lock returns 1 if it took the lock. */
void warprail_lock(const char* call, void* lock);
int warprail_try_lock(const char* call, void* lock);
void warprail_unlock(const char* call, void* lock);

/* Teams have numbers below WARPRAIL_MAX_TEAMS, which may differ between members. SHARED is the PEs
   that warprail_ptr reaches. Splits give numbers from WARPRAIL_FIRST_SPLIT on. */
enum {
  WARPRAIL_NO_TEAM = -1,
  WARPRAIL_WORLD,
  WARPRAIL_SHARED,
  WARPRAIL_NODE,
  WARPRAIL_FIRST_SPLIT = 8
};
/* Each gives -1 for WARPRAIL_NO_TEAM. For the world and the node, the first two do not open. */
int warprail_team_rank(const char* call, int team);
int warprail_team_size(const char* call, int team);
int warprail_translate(const char* call, int from, int rank, int to);
/* Each returns 0, or without failing an error's code if the arguments are bad or there are too many
   teams. A PE that is left out, and any PE after an error, gets WARPRAIL_NO_TEAM. */
int warprail_split(const char* call, int parent, int start, int stride, int size, int* team);
int warprail_split_2d(const char* call, int parent, int width, int* row, int* column);
void warprail_team_destroy(const char* call, int team);

/* Collectives. Each returns 0 or an error's code. Operands are any host memory, either heap, or
   any memory of the PE's GPU. A broadcast fills the root's dest too. */
int warprail_barrier(const char* call, int team);
int warprail_sync(const char* call, int team);
enum { WARPRAIL_CLASS_LONG_FLOAT = 5, WARPRAIL_CLASS_COMPLEX = 6 }; /* beside abi.h's */
typedef struct warprail_collective {
  int kind; /* WARPRAIL_CALL_: BARRIER, SYNC, BROADCAST, FCOLLECT, COLLECT, ALLTOALL, REDUCE or
               REDUCE_SCATTER */
  int team;
  void* dest;
  const void* source;
  size_t count, size; /* elements in one block, and bytes in each */
  int root;
  int reduction, type_class; /* WARPRAIL_REDUCE_ and WARPRAIL_CLASS_ */
} warprail_collective;
int warprail_run(const char* call, const warprail_collective* collective);
int warprail_alltoalls(const char* call, int team, void* dest, const void* source,
                       ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count, size_t size);

/* Kernels. Each returns 0 or an error's code. */
int warprail_kernel_context(const char* call, warprail_context* context);
int warprail_kernel_team(const char* call, int team, warprail_team* for_kernels);

/* Has `changed` called once the PE opens (at once, if it is open), after each split and each team's
   end, and with a NULL context before it closes. It runs on the thread that made that call. By then
   the table of teams in the PE's directory is current. Once the GPU has been reset, `world` is NULL
   too. A PE without a GPU calls nothing. */
typedef void (*warprail_watcher)(const warprail_context* context, const warprail_team* world);
void warprail_watch(warprail_watcher changed);
void warprail_unwatch(warprail_watcher changed);

#ifdef __cplusplus
}
#endif

#endif
