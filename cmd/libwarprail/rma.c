// Puts, gets, atomics and their order. A mapped PE's host heap is reached from here by loads and
// stores, short operations for other PEs go to the host queue, and the rest is left to Go.
#include <string.h>

#include "calls.h"
#include "host_queue.h"
#include "pointer.h"

// A load or a store that the compiler may not split, merge or repeat. The other end may be
// unaligned.
#define MOVE_WORD(T, to, from, stores)   \
  do {                                   \
    T word;                              \
    if (stores) {                        \
      memcpy(&word, from, sizeof word);  \
      *(volatile T*)(to) = word;         \
    } else {                             \
      word = *(const volatile T*)(from); \
      memcpy(to, &word, sizeof word);    \
    }                                    \
  } while (0)

typedef char vector __attribute__((vector_size(16), may_alias));

// Copies with one access for each aligned word in the heap, so that no peer sees a torn word, as
// internal/mem/words does. The heap's end is `to` if `stores`, and otherwise `from`.
static inline __attribute__((always_inline)) void move(char* to, const char* from, size_t bytes,
                                                       bool stores) {
  for (size_t step; bytes > 0; to += step, from += step, bytes -= step) {
    const uintptr_t shared = (uintptr_t)(stores ? to : from);
    if (bytes < 16 || shared % 16 != 0) {
      step = bytes >= 8 && shared % 8 == 0   ? 8
             : bytes >= 4 && shared % 4 == 0 ? 4
             : bytes >= 2 && shared % 2 == 0 ? 2
                                             : 1;
      if (step == 8) MOVE_WORD(uint64_t, to, from, stores);
      if (step == 4) MOVE_WORD(uint32_t, to, from, stores);
      if (step == 2) MOVE_WORD(uint16_t, to, from, stores);
      if (step == 1) MOVE_WORD(uint8_t, to, from, stores);
      continue;
    }
#ifdef __x86_64__
    if (bytes >= 2048 && shared % 64 == 0) {
      char* t = to;
      const char* f = from;
      step = bytes & -64;
      size_t words = step / 8;
      __asm__ volatile("rep movsq" : "+D"(t), "+S"(f), "+c"(words) : : "memory");
      continue;
    }
#endif
    step = bytes >= 2048 && shared % 64 != 0 ? 16 : bytes & -16;
    for (size_t at = 0; at < step; at += 16) MOVE_WORD(vector, to + at, from + at, stores);
  }
}

static void store(char* to, const char* from, size_t bytes) {
  if ((uintptr_t)to - (uintptr_t)from < bytes) {  // a put to self, just above its source
    memmove(to, from, bytes);
  } else {
    move(to, from, bytes, true);
  }
}

static void load(char* to, const char* from, size_t bytes) {
  if ((uintptr_t)to - (uintptr_t)from < bytes) {
    memmove(to, from, bytes);
  } else {
    move(to, from, bytes, false);
  }
  // The get may be of a flag, and later loads must see the data that it announces.
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
}

bool wr_sleepers_fence;

// wr_wake after plain stores. Its load of the parked word must not overtake them, which takes a
// fence unless every sleeper fences this process.
static inline void wake_after_stores(int pe) {
  if (WR_MOSTLY(__atomic_load_n(&wr_sleepers_fence, __ATOMIC_RELAXED))) {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
  } else {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
  }
  wr_wake(&wr.peers[pe]);
}

// Gives the address at which this thread may load and store symmetric bytes of a PE, or null if the
// call must go to Go.
static inline char* direct(const void* pointer, size_t bytes, int pe) {
  if ((unsigned)pe >= WR_LOAD(&wr.fast_pes)) return NULL;
  const wr_peer* peer = &wr.peers[pe];
  const uint64_t offset = wr_host_offset(pointer, bytes);
  if (peer->heap == NULL || offset == WR_NOWHERE) return NULL;
  return wr_has_error(&wr.engine) | wr_has_closed(peer) ? NULL : peer->heap + offset;
}

// The same for an atomic or a signal, which must not overtake one that the proxy has.
static inline char* direct_word(const void* pointer, size_t size, int pe) {
  char* word = direct(pointer, size, pe);
  return word != NULL && (uintptr_t)word % size == 0 && !wr_has_proxied_ops(&wr.engine) ? word
                                                                                        : NULL;
}

uint64_t* wr_direct_word(const void* pointer, int pe) {
  return (uint64_t*)direct_word(pointer, sizeof(uint64_t), pe);
}

// As direct, for a transfer whose local end is not GPU memory.
static inline char* direct_from_host(const void* pointer, const void* local, size_t count,
                                     size_t size, int pe) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || local == NULL) return NULL;
  return direct(pointer, bytes, pe);
}

// The same for any transfer.
static inline char* direct_span(const void* pointer, const void* local, size_t count, size_t size,
                                int pe) {
  char* there = direct_from_host(pointer, local, count, size, pe);
  return there != NULL && wr_on_host(local) ? there : NULL;
}

// Hands the proxy a put of up to 8 bytes, through the host queue.
static void queue_value(const char* call, uint64_t address, uint64_t bits, size_t size, int pe) {
  const warprail_slot put = wr_slot(address, pe, size, bits);
  wr_queue(call, &put, 1);
}

bool wr_resolve_transfer(const char* call, wr_transfer* t, const void* remote,
                         ptrdiff_t remote_stride, ptrdiff_t local_stride) {
  if (remote_stride < 1 || local_stride < 1) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "a stride is %td, and must be 1 or more",
                  remote_stride < 1 ? remote_stride : local_stride);
    return false;
  }
  t->remote_stride = (size_t)remote_stride;
  t->local_stride = (size_t)local_stride;
  size_t extent = t->count, local_step;
  if (t->count > 1 && (__builtin_mul_overflow(t->count - 1, t->remote_stride, &extent) ||
                       __builtin_add_overflow(extent, 1, &extent) ||
                       __builtin_mul_overflow(t->size, t->local_stride, &local_step))) {
    extent = SIZE_MAX;
  }
  t->remote = wr_resolve(call, remote, extent, t->size, t->pe);
  if (t->count <= 1 || (remote_stride == 1 && local_stride == 1)) {
    t->size *= t->count;
    t->count = 1;
  }
  return t->remote != WR_NOWHERE;
}

static wr_transfer transfer(const void* local, size_t count, size_t size, int pe, int mode) {
  return (wr_transfer){.local = (uintptr_t)local,
                       .count = count,
                       .size = size,
                       .pe = pe,
                       .blocking = mode == WARPRAIL_BLOCKING};
}

static void put_by_proxy(const char* call, wr_transfer* t) {
  if (wr_queue_put(call, t)) return;
  (void)WR_GO(call, goPut(t));
  wr_note_queued();
}

static void get_by_proxy(const char* call, wr_transfer* t) {
  if (!t->blocking && wr_queue_get(call, t)) return;
  const int code = WR_GO(call, goGet(t));
  if (t->blocking) return;
  wr_note_queued();
  if (code == 0) wr_note_destination(t);
}

// A put that cannot be made by stores. `on_host` says that its source is known to be host memory.
static __attribute__((noinline)) void put_slowly(const char* call, void* dest, const void* source,
                                                 size_t count, size_t size, int pe, int mode,
                                                 bool on_host) {
  wr_transfer t = transfer(source, count, size, pe, mode);
  if (!wr_resolve_transfer(call, &t, dest, 1, 1) || t.size == 0) return;
  if (t.size > 8 || wr.peers[pe].heap != NULL) return put_by_proxy(call, &t);
  on_host = on_host || ((t.remote & WR_DEVICE_BIT) == 0 && source != NULL && wr_on_host(source));
  if (!on_host) return put_by_proxy(call, &t);
  uint64_t bits = 0;
  memcpy(&bits, source, t.size);
  queue_value(call, t.remote, bits, t.size, pe);
}

// A put whose source may be GPU memory.
static __attribute__((noinline)) void put_from_anywhere(const char* call, void* dest,
                                                        const void* source, size_t count,
                                                        size_t size, int pe, int mode) {
  char* there = direct_span(dest, source, count, size, pe);
  if (there == NULL) return put_slowly(call, dest, source, count, size, pe, mode, false);
  store(there, source, count * size);
  wake_after_stores(pe);
}

void warprail_put(const char* call, void* dest, const void* source, size_t count, size_t size,
                  int pe, int mode) {
  // Asking the driver from here would make every put save its arguments.
  if (!WR_MOSTLY(wr_surely_on_host(source))) {
    return put_from_anywhere(call, dest, source, count, size, pe, mode);
  }
  char* there = direct_from_host(dest, source, count, size, pe);
  if (there == NULL) return put_slowly(call, dest, source, count, size, pe, mode, false);
  if (count * size == 8 && (uintptr_t)there % 8 == 0) {
    MOVE_WORD(uint64_t, there, source, true);
  } else {
    store(there, source, count * size);
  }
  wake_after_stores(pe);
}

static __attribute__((noinline)) void p_slowly(const char* call, void* dest, uint64_t bits,
                                               size_t size, int pe) {
  const uint64_t offset = wr_host_offset(dest, size);
  if ((unsigned)pe < WR_LOAD(&wr.fast_pes) && offset != WR_NOWHERE && wr.peers[pe].heap == NULL) {
    return queue_value(call, offset, bits, size, pe);
  }
  put_slowly(call, dest, &bits, 1, size, pe, WARPRAIL_BLOCKING, true);
}

void warprail_p(const char* call, void* dest, uint64_t bits, size_t size, int pe) {
  char* there = direct(dest, size, pe);
  if (there == NULL) return p_slowly(call, dest, bits, size, pe);
  if (size == 8 && (uintptr_t)there % 8 == 0) {
    *(volatile uint64_t*)there = bits;
  } else {
    const uint64_t copy = bits;
    store(there, (const char*)&copy, size);
  }
  wake_after_stores(pe);
}

void warprail_get(const char* call, void* dest, const void* source, size_t count, size_t size,
                  int pe, int mode) {
  const char* there = direct_span(source, dest, count, size, pe);
  if (there != NULL) return load(dest, there, count * size);
  wr_transfer t = transfer(dest, count, size, pe, mode);
  if (wr_resolve_transfer(call, &t, source, 1, 1) && t.size != 0) get_by_proxy(call, &t);
}

uint64_t warprail_g(const char* call, const void* source, size_t size, int pe) {
  uint64_t bits = 0;
  warprail_get(call, &bits, source, 1, size, pe, WARPRAIL_BLOCKING);
  return bits;
}

// direct_span for a transfer that has been resolved.
static char* direct_resolved(const wr_transfer* t) {
  if (t->remote & WR_DEVICE_BIT) return NULL;
  return direct_span((char*)wr.host.base + t->remote, (void*)t->local, 0, 0, t->pe);
}

// Copies the elements of a resolved transfer. The heap's end is `to` if `stores`.
static inline __attribute__((always_inline)) void move_strided(char* to, const char* from,
                                                               const wr_transfer* t, bool stores) {
  const size_t size = t->size, to_step = size * (stores ? t->remote_stride : t->local_stride),
               from_step = size * (stores ? t->local_stride : t->remote_stride);
  const uintptr_t shared = (uintptr_t)(stores ? to : from);
  size_t left = t->count;
  if (size == 8 && shared % 8 == 0) {
    for (; left > 0; left--, to += to_step, from += from_step)
      MOVE_WORD(uint64_t, to, from, stores);
  } else if (size == 4 && shared % 4 == 0) {
    for (; left > 0; left--, to += to_step, from += from_step)
      MOVE_WORD(uint32_t, to, from, stores);
  } else {
    for (; left > 0; left--, to += to_step, from += from_step)
      (stores ? store : load)(to, from, size);
  }
}

void warprail_iput(const char* call, void* dest, const void* source, ptrdiff_t dest_stride,
                   ptrdiff_t source_stride, size_t count, size_t size, int pe) {
  wr_transfer t = transfer(source, count, size, pe, WARPRAIL_BLOCKING);
  if (!wr_resolve_transfer(call, &t, dest, dest_stride, source_stride) || t.size == 0) return;
  char* there = direct_resolved(&t);
  if (there == NULL) return put_by_proxy(call, &t);
  move_strided(there, source, &t, true);
  wake_after_stores(pe);
}

void warprail_iget(const char* call, void* dest, const void* source, ptrdiff_t dest_stride,
                   ptrdiff_t source_stride, size_t count, size_t size, int pe) {
  wr_transfer t = transfer(dest, count, size, pe, WARPRAIL_BLOCKING);
  if (!wr_resolve_transfer(call, &t, source, source_stride, dest_stride) || t.size == 0) return;
  const char* there = direct_resolved(&t);
  if (there == NULL) return get_by_proxy(call, &t);
  move_strided(dest, there, &t, false);
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
}

#define APPLY(T, word, kind, operand, comparand)                                   \
  do {                                                                             \
    T* at = (T*)(word);                                                            \
    T old = (T)(comparand);                                                        \
    switch ((kind) & ~WARPRAIL_ATOMIC_WIDE) {                                      \
      case WARPRAIL_ATOMIC_SWAP:                                                   \
        return __atomic_exchange_n(at, (T)operand, __ATOMIC_SEQ_CST);              \
      case WARPRAIL_ATOMIC_ADD:                                                    \
        return __atomic_fetch_add(at, (T)operand, __ATOMIC_SEQ_CST);               \
      case WARPRAIL_ATOMIC_AND:                                                    \
        return __atomic_fetch_and(at, (T)operand, __ATOMIC_SEQ_CST);               \
      case WARPRAIL_ATOMIC_OR:                                                     \
        return __atomic_fetch_or(at, (T)operand, __ATOMIC_SEQ_CST);                \
      case WARPRAIL_ATOMIC_XOR:                                                    \
        return __atomic_fetch_xor(at, (T)operand, __ATOMIC_SEQ_CST);               \
      case WARPRAIL_ATOMIC_COMPARE_SWAP:                                           \
        __atomic_compare_exchange_n(at, &old, (T)operand, false, __ATOMIC_SEQ_CST, \
                                    __ATOMIC_SEQ_CST);                             \
        return old;                                                                \
      default:                                                                     \
        return __atomic_load_n(at, __ATOMIC_SEQ_CST);                              \
    }                                                                              \
  } while (0)

#define ADD_FLOAT(T, word, operand)                                                     \
  do {                                                                                  \
    T addend, old, sum;                                                                 \
    memcpy(&addend, &(operand), sizeof addend);                                         \
    __atomic_load((T*)(word), &old, __ATOMIC_RELAXED);                                  \
    do {                                                                                \
      sum = old + addend;                                                               \
    } while (!__atomic_compare_exchange((T*)(word), &old, &sum, true, __ATOMIC_SEQ_CST, \
                                        __ATOMIC_RELAXED));                             \
    uint64_t bits = 0;                                                                  \
    memcpy(&bits, &old, sizeof old);                                                    \
    return bits;                                                                        \
  } while (0)

static uint64_t apply(char* word, int kind, uint64_t operand, uint64_t comparand) {
  if (kind == WARPRAIL_ATOMIC_FLOAT_ADD) ADD_FLOAT(float, word, operand);
  if (kind == (WARPRAIL_ATOMIC_FLOAT_ADD | WARPRAIL_ATOMIC_WIDE)) ADD_FLOAT(double, word, operand);
  if (kind & WARPRAIL_ATOMIC_WIDE) APPLY(uint64_t, word, kind, operand, comparand);
  APPLY(uint32_t, word, kind, operand, comparand);
}

static uint64_t atomic(const char* call, const void* word, int kind, uint64_t operand,
                       uint64_t comparand, int pe, bool fetches) {
  const size_t size = kind & WARPRAIL_ATOMIC_WIDE ? 8 : kind & WARPRAIL_ATOMIC_HALF ? 2 : 4;
  char* there = size == 2 ? NULL : direct_word(word, size, pe);  // only Go has halves' arithmetic
  uint64_t old = 0;
  if (there != NULL) {
    old = apply(there, kind, operand, comparand);
    if ((kind & ~WARPRAIL_ATOMIC_WIDE) != WARPRAIL_ATOMIC_FETCH) wr_wake(&wr.peers[pe]);
    return old;
  }
  const uint64_t remote = wr_resolve_words(call, word, 1, size, pe);
  const uint64_t failed = wr_failed_atomic(kind, operand, comparand);
  if (remote == WR_NOWHERE) return failed;
  if (!fetches && wr_queue_atomic(call, remote, kind, operand, pe)) return 0;
  const int code =
      WR_GO(call, goAtomic(pe, remote, kind, operand, comparand, fetches ? &old : NULL));
  if (!fetches) wr_note_queued();
  return code == 0 ? old : failed;
}

void warprail_update(const char* call, void* word, int kind, uint64_t operand, int pe) {
  atomic(call, word, kind, operand, 0, pe, false);
}

uint64_t warprail_fetch(const char* call, const void* word, int kind, uint64_t operand,
                        uint64_t comparand, int pe) {
  return atomic(call, word, kind, operand, comparand, pe, true);
}

void warprail_put_signal(const char* call, void* dest, const void* source, size_t count,
                         size_t size, uint64_t* word, uint64_t value, int op, int pe, int mode) {
  if (op != WARPRAIL_SIGNAL_SET && op != WARPRAIL_SIGNAL_ADD) {
    return warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "%d is not a signal operation", op);
  }
  char* signal = direct_word(word, 8, pe);
  char* there = signal == NULL || count == 0 ? signal : direct_span(dest, source, count, size, pe);
  if (there != NULL) {
    store(there, source, count * size);
    if (op == WARPRAIL_SIGNAL_ADD) {
      __atomic_fetch_add((uint64_t*)signal, value, __ATOMIC_SEQ_CST);
    } else {
      __atomic_store_n((uint64_t*)signal, value, __ATOMIC_SEQ_CST);
    }
    return wr_wake(&wr.peers[pe]);
  }
  wr_transfer t = transfer(source, count, size, pe, mode);
  if (!wr_resolve_transfer(call, &t, count == 0 ? word : dest, 1, 1)) return;
  t.word = wr_resolve_words(call, word, 1, 8, pe);
  t.signals = true;
  t.adds = op == WARPRAIL_SIGNAL_ADD;
  t.value = value;
  if (t.word != WR_NOWHERE) put_by_proxy(call, &t);
}

void warprail_fence(const char* call) {
  __atomic_thread_fence(__ATOMIC_ACQ_REL);
  if (!wr_nothing_queued() && !wr_past_last_barrier()) (void)WR_GO(call, goFence());
}

void wr_note_completed(uint64_t count) {
  uint64_t seen = WR_LOAD(&wr.completed);
  while (seen < count && !__atomic_compare_exchange_n(&wr.completed, &seen, count, true,
                                                      __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
  }
}

int wr_quiet(const char* call) {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  if (wr_nothing_queued() || wr_past_last_barrier()) return 0;
  int code = wr_open(call);
  if (code != 0) return code;
  const uint64_t queued = wr_queued_count();
  code = WR_GO(call, goQuiet());
  if (code == 0) wr_note_completed(queued);
  return code;
}

void warprail_quiet(const char* call) { wr_quiet(call); }
