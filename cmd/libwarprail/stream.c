// Calls on a stream. Their addresses are checked here, and stream.go queues them.
#include <warprail/c/stream.h>

#include "calls.h"

#define GO(call, go, ...) WR_GO(call, go((char*)call, (uintptr_t)stream, ##__VA_ARGS__))

static void move(const char* call, bool gets, const void* remote, const void* local,
                 ptrdiff_t remote_stride, ptrdiff_t local_stride, size_t count, size_t size, int pe,
                 int mode, void* stream) {
  wr_transfer t = {.local = (uintptr_t)local,
                   .count = count,
                   .size = size,
                   .pe = pe,
                   .blocking = mode == WARPRAIL_BLOCKING};
  if (wr_resolve_transfer(call, &t, remote, remote_stride, local_stride) && t.size != 0) {
    (void)GO(call, goStreamTransfer, &t, gets);
  }
}

void warprail_stream_put(const char* call, void* dest, const void* source, size_t count,
                         size_t size, int pe, int mode, void* stream) {
  move(call, false, dest, source, 1, 1, count, size, pe, mode, stream);
}

void warprail_stream_get(const char* call, void* dest, const void* source, size_t count,
                         size_t size, int pe, int mode, void* stream) {
  move(call, true, source, dest, 1, 1, count, size, pe, mode, stream);
}

void warprail_stream_iput(const char* call, void* dest, const void* source, ptrdiff_t dest_stride,
                          ptrdiff_t source_stride, size_t count, size_t size, int pe,
                          void* stream) {
  move(call, false, dest, source, dest_stride, source_stride, count, size, pe, WARPRAIL_BLOCKING,
       stream);
}

void warprail_stream_iget(const char* call, void* dest, const void* source, ptrdiff_t dest_stride,
                          ptrdiff_t source_stride, size_t count, size_t size, int pe,
                          void* stream) {
  move(call, true, source, dest, source_stride, dest_stride, count, size, pe, WARPRAIL_BLOCKING,
       stream);
}

static void update(const char* call, void* word, uint64_t bits, size_t size, bool adds, int pe,
                   void* stream) {
  const uint64_t remote = wr_resolve_words(call, word, 1, size, pe);
  if (remote != WR_NOWHERE) (void)GO(call, goStreamUpdate, pe, remote, bits, size, adds);
}

void warprail_stream_p(const char* call, void* dest, uint64_t bits, size_t size, int pe,
                       void* stream) {
  update(call, dest, bits, size, false, pe, stream);
}

uint64_t warprail_stream_g(const char* call, const void* source, size_t size, int pe,
                           void* stream) {
  if (WR_GO(call, goStreamSynchronize((uintptr_t)stream)) != 0) return 0;
  return warprail_g(call, source, size, pe);
}

static bool is_signal(const char* call, int op) {
  if (op == WARPRAIL_SIGNAL_SET || op == WARPRAIL_SIGNAL_ADD) return true;
  warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "%d is not a signal operation", op);
  return false;
}

void warprail_stream_signal(const char* call, uint64_t* word, uint64_t value, int op, int pe,
                            void* stream) {
  if (is_signal(call, op)) update(call, word, value, 8, op == WARPRAIL_SIGNAL_ADD, pe, stream);
}

void warprail_stream_put_signal(const char* call, void* dest, const void* source, size_t count,
                                size_t size, uint64_t* word, uint64_t value, int op, int pe,
                                int mode, void* stream) {
  wr_transfer t = {.local = (uintptr_t)source,
                   .count = count,
                   .size = size,
                   .pe = pe,
                   .blocking = mode == WARPRAIL_BLOCKING,
                   .signals = true,
                   .adds = op == WARPRAIL_SIGNAL_ADD,
                   .value = value};
  if (!is_signal(call, op) || !wr_resolve_transfer(call, &t, count == 0 ? word : dest, 1, 1))
    return;
  t.word = wr_resolve_words(call, word, 1, 8, pe);
  if (t.word != WR_NOWHERE) (void)GO(call, goStreamTransfer, &t, false);
}

void warprail_stream_quiet(const char* call, void* stream) { (void)GO(call, goStreamQuiet); }

void warprail_stream_wait(const char* call, const warprail_condition* c, void* stream) {
  const uint64_t address = wr_resolve_condition(call, c);
  if (address != WR_NOWHERE && c->count > 0) {
    (void)GO(call, goStreamWait, (warprail_condition*)c, address);
  }
}

int warprail_stream_run(const char* call, const warprail_collective* c, void* stream) {
  if (wr_find_team(call, c->team) == NULL) return WARPRAIL_OUT_OF_RANGE;
  return GO(call, goStreamCollective, (warprail_collective*)c);
}
