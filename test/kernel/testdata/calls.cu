// Kernels whose types or grids are the point.
#include <warprail/shmem.cuh>

extern "C" __global__ void shift(warprail::Context ctx, int* box) {
  int me = shmem_my_pe(ctx);
  shmem_int_p(ctx, box, me, (me + 1) % shmem_n_pes(ctx));
}

namespace calls {

template <int kBytes>
struct Odd {
  unsigned char bytes[kBytes];
};

struct Mixed {
  double a;
  int b, c;
  long d;
};

// Sends values to places with gaps between them, and writes what each should get to a plain copy.
struct Sender {
  warprail::Context ctx;
  unsigned char *heap, *model;
  int pe, failed;
  unsigned at;

  // Not inlined, since the time to compile a function grows faster than its length.
  template <class T, unsigned kCount, class Call>
  __device__ __attribute__((noinline)) void send(Call call) {
    T values[kCount];
    at = (at / alignof(T) + 2) * alignof(T);
    T* dest = reinterpret_cast<T*>(heap + at);
    fill(reinterpret_cast<unsigned char*>(values), sizeof values);
    failed |= call(ctx, dest, values, pe);
  }

  template <class T, unsigned kCount, class Call>
  __device__ __attribute__((noinline)) void same(Call call) {
    T values[kCount] = {};
    settle();
    failed |= call(ctx, values, reinterpret_cast<T*>(heap + at) - kCount, pe);
    compare(reinterpret_cast<unsigned char*>(values), sizeof values);
  }

  __device__ __attribute__((noinline)) void settle() { failed |= shmem_quiet(ctx); }

  __device__ __attribute__((noinline)) void compare(const unsigned char* bytes, unsigned n) {
    for (unsigned i = 0; i < n; ++i) failed |= bytes[i] != model[at - n + i] ? 256 : 0;
  }

  __device__ __attribute__((noinline)) void fill(unsigned char* bytes, unsigned n) {
    for (unsigned i = 0; i < n; ++i, ++at) model[at] = bytes[i] = 0x81 + at % 101;
  }
};

}  // namespace calls

// Reads back what the last call sent.
#define SAME_VALUE(CALL, T)                                                    \
  sender.same<T, 1>([](const warprail::Context& c, T* to, T* from, int rank) { \
    *to = CALL(c, from, rank);                                                 \
    return 0;                                                                  \
  });

#define SAME_ARRAY(CALL, T)                                                    \
  sender.same<T, 3>([](const warprail::Context& c, T* to, T* from, int rank) { \
    return CALL(c, to, from, 3, rank);                                         \
  });

// The same as SEND_ARRAY and SAME_ARRAY, in steps of one.
#define STRIDE_ARRAY(PUT, GET, T)                                              \
  sender.send<T, 3>([](const warprail::Context& c, T* to, T* from, int rank) { \
    return PUT(c, to, from, 1, 1, 3, rank);                                    \
  });                                                                          \
  sender.same<T, 3>([](const warprail::Context& c, T* to, T* from, int rank) { \
    return GET(c, to, from, 1, 1, 3, rank);                                    \
  });

#define SEND_VALUE(CALL, T)                                                    \
  sender.send<T, 1>([](const warprail::Context& c, T* to, T* from, int rank) { \
    return CALL(c, to, *from, rank);                                           \
  });

#define SEND_ARRAY(CALL, T)                                                    \
  sender.send<T, 3>([](const warprail::Context& c, T* to, T* from, int rank) { \
    return CALL(c, to, from, 3, rank);                                         \
  });

// Every call is slow to compile for a GPU, so most of the thinnest wrappers are left to the host.
#ifdef __CUDACC__
#define ON_HOST(...)
#else
#define ON_HOST(...) __VA_ARGS__
#endif

#define SEND_TYPE(NAME, T)                     \
  SEND_VALUE(shmem_##NAME##_p, T)              \
  ON_HOST(SAME_VALUE(shmem_##NAME##_g, T))     \
  ON_HOST(SEND_VALUE(shmem_##NAME##_p_nbi, T)) \
  ON_HOST(SEND_ARRAY(shmem_##NAME##_put, T))

// report gets the calls' statuses, or-ed together and with 256 for a wrong value, and the end of
// the last place.
extern "C" __global__ void __launch_bounds__(32)
    every_type(warprail::Context ctx, unsigned char* heap, unsigned char* model, int pe,
               warprail_u64* report) {
  using namespace calls;
  Sender sender{ctx, heap, model, pe, 0, 0};
  SEND_TYPE(float, float)
  SEND_TYPE(double, double)
  SEND_TYPE(char, char)
  SEND_TYPE(schar, signed char)
  SEND_TYPE(short, short)
  SEND_TYPE(int, int)
  SEND_TYPE(long, long)
  SEND_TYPE(longlong, long long)
  SEND_TYPE(uchar, unsigned char)
  SEND_TYPE(ushort, unsigned short)
  SEND_TYPE(uint, unsigned int)
  SEND_TYPE(ulong, unsigned long)
  SEND_TYPE(ulonglong, unsigned long long)
  SEND_TYPE(int8, signed char)
  SEND_TYPE(int16, short)
  SEND_TYPE(int32, int)
  SEND_TYPE(int64, long)
  SEND_TYPE(uint8, unsigned char)
  SEND_TYPE(uint16, unsigned short)
  SEND_TYPE(uint32, unsigned int)
  SEND_TYPE(uint64, unsigned long)
  SEND_TYPE(size, size_t)
  SEND_TYPE(ptrdiff, decltype(heap - model))
  SEND_VALUE(shmem_int_p_nbi, int)
  SEND_VALUE(shmem_double_p_nbi, double)
  SAME_VALUE(shmem_double_g, double)
  SEND_VALUE(shmem_p, Odd<3>)
  SAME_VALUE(shmem_g, Odd<3>)
  SEND_VALUE(shmem_p_nbi, Odd<5>)
  SEND_VALUE(shmem_p, Odd<7>)
  SEND_VALUE(shmem_p_nbi, Odd<8>)
  SEND_VALUE(shmem_p, Odd<9>)
  SEND_VALUE(shmem_p_nbi, Odd<301>)
  SEND_VALUE(shmem_p, Mixed)
  SAME_VALUE(shmem_g, Mixed)
  SEND_ARRAY(shmem_put, Mixed)
  SEND_ARRAY(shmem_double_put, double)
  ON_HOST(SAME_ARRAY(shmem_double_get, double))
  ON_HOST(STRIDE_ARRAY(shmem_short_iput, shmem_short_iget, short))
  ON_HOST(STRIDE_ARRAY(shmem_iput8, shmem_iget8, Odd<1>))
  ON_HOST(STRIDE_ARRAY(shmem_iput64, shmem_iget64, long))
  ON_HOST(SEND_ARRAY(shmem_put8, Odd<1>))
  ON_HOST(SEND_ARRAY(shmem_put16, Odd<2>))
  ON_HOST(SEND_ARRAY(shmem_put32, Odd<4>))
  ON_HOST(SEND_ARRAY(shmem_put64, Odd<8>))
  ON_HOST(SEND_ARRAY(shmem_put128, Odd<16>))
  ON_HOST(SAME_ARRAY(shmem_get128, Odd<16>))
  report[0] = sender.failed, report[1] = sender.at;
}

// Only a host compiler has long double. Its padding rules out a comparison of bytes.
extern "C" __global__ void long_doubles(warprail::Context ctx, void* heap, warprail_u64* right) {
#ifndef __CUDACC__
  long double *dest = static_cast<long double*>(heap), third = 1.0L / 3;
  shmem_longdouble_p(ctx, dest, third, 0);
  shmem_longdouble_p_nbi(ctx, dest + 1, -third, 0);
  shmem_longdouble_put(ctx, dest + 2, &third, 1, 0);
  *right =
      shmem_quiet(ctx) == WARPRAIL_OK && dest[0] == third && dest[1] == -third && dest[2] == third;
#endif
}

// Item i fills cells 4i to 4i+3 as far as i%4 says, and adds to counts[0] once and to counts[1] its
// own number. Among these go calls and commands that must do nothing.
extern "C" __global__ void __launch_bounds__(1024)
    flood(warprail::Context ctx, warprail_u64* cells, warprail_u64* counts, unsigned items, int pe,
          warprail_u64* failed) {
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < items; i += gridDim.x * blockDim.x) {
    warprail_u64* mine = cells + 4ull * i;
    const warprail_u64 values[3] = {4ull * i + 2, 4ull * i + 3, 4ull * i + 4};
    int status = shmem_p(ctx, mine, 4ull * i + 1, pe);
    status |= warprail::push(ctx.ring, warprail::Command{});
    status |= shmem_put_signal(ctx, mine + 1, values, i % 4, counts, 1, SHMEM_SIGNAL_ADD, pe);
    status |= shmem_putmem(ctx, nullptr, nullptr, 0, pe);
    status |= shmem_putmem_signal(ctx, nullptr, nullptr, 0, counts + 1, i, SHMEM_SIGNAL_ADD, pe);
    if (status != WARPRAIL_OK) *failed = status;
  }
}

// Every block holds its SM until word is 1, and then compares its share of data with the indices.
// report gets a mark when the first block runs, and another if anything is wrong.
extern "C" __global__ void __launch_bounds__(1024, 2)
    occupy(warprail::Context ctx, const warprail_u64* data, unsigned n, warprail_u64* word,
           volatile warprail_u64* report) {
  if (threadIdx.x == 0) {
    if (blockIdx.x == 0) report[0] = 1;
    if (shmem_signal_wait_until(ctx, word, SHMEM_CMP_EQ, 1) != 1) report[1] = 1;
  }
  __syncthreads();
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    if (data[i] != i) report[1] = 1;
  }
}

// One test alone launches it, so that launch is its first.
extern "C" __global__ void latecomer(warprail_u64* mark) { *mark = 1; }
