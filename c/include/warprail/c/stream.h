/* The untyped calls that queue work on a CUDA stream, on the terms of core.h.

   `stream` is a cudaStream_t of the PE's GPU, which may be capturing. NULL is the legacy stream.
   A failure after the call has returned ends the job too. With an error handler it sticks to the PE
   instead, and the stream goes on. */
#ifndef WARPRAIL_C_STREAM_H
#define WARPRAIL_C_STREAM_H

#include <warprail/c/core.h>

#ifdef __cplusplus
extern "C" {
#endif

void warprail_stream_put(const char* call, void* dest, const void* source, size_t count,
                         size_t size, int pe, int mode, void* stream);
void warprail_stream_get(const char* call, void* dest, const void* source, size_t count,
                         size_t size, int pe, int mode, void* stream);
/* Follows the stream's earlier puts to that PE. */
void warprail_stream_p(const char* call, void* dest, uint64_t bits, size_t size, int pe,
                       void* stream);
/* Waits for the stream, which must not be capturing. */
uint64_t warprail_stream_g(const char* call, const void* source, size_t size, int pe, void* stream);
void warprail_stream_iput(const char* call, void* dest, const void* source, ptrdiff_t dest_stride,
                          ptrdiff_t source_stride, size_t count, size_t size, int pe, void* stream);
void warprail_stream_iget(const char* call, void* dest, const void* source, ptrdiff_t dest_stride,
                          ptrdiff_t source_stride, size_t count, size_t size, int pe, void* stream);
void warprail_stream_put_signal(const char* call, void* dest, const void* source, size_t count,
                                size_t size, uint64_t* word, uint64_t value, int op, int pe,
                                int mode, void* stream);
/* Follows the stream's earlier puts to that PE. */
void warprail_stream_signal(const char* call, uint64_t* word, uint64_t value, int op, int pe,
                            void* stream);
void warprail_stream_quiet(const char* call, void* stream);

/* Waits for all of the words. `skip`, and `values` with `each`, are read when the stream gets
   there, from the host or the GPU. */
void warprail_stream_wait(const char* call, const warprail_condition* condition, void* stream);

/* Returns 0 or an error's code. */
int warprail_stream_run(const char* call, const warprail_collective* collective, void* stream);

#ifdef __cplusplus
}
#endif

#endif
