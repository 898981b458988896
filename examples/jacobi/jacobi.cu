#include <warprail/collectives.cuh>

using Word = unsigned long long;

// A PE's part of the problem, as in slab.go.
struct Slab {
  long long rows, width, cells;
  long long above, below, above_rows;
  long long limit, every;
  double tolerance;
};

// The words through which a PE's blocks and neighbours synchronize, as in kernel.go.
struct State {
  Word from_above, from_below;  // the last sweep whose halo has come
  Word arrived;                 // how many times a block has ended a sweep
  Word released;                // the last sweep whose exchange has ended
  Word largest;                 // the bits of the largest change in a measured sweep
  Word done;
  double residual;
};

// Computes this thread's cells, and returns the largest change. The grids are not __restrict__:
// that would let the compiler read them through a cache that misses what others write.
__device__ double sweep(const Slab& s, double* next, const double* last, const double* heat) {
  const unsigned width = s.width, end = (s.rows + 1) * width;
  double change = 0;
  for (unsigned i = width + blockIdx.x * blockDim.x + threadIdx.x; i < end;
       i += gridDim.x * blockDim.x) {
    if (i % width == 0 || i % width == width - 1) continue;
    const double value =
        (last[i - width] + last[i + width] + last[i - 1] + last[i + 1] + heat[i]) / 4;
    change = fmax(change, fabs(value - last[i]));
    next[i] = value;
  }
  return change;
}

// Holds the block until a word reaches the value. False means that an error sticks to the PE,
// which ends the other blocks' waits too.
__device__ bool await(const warprail::Context& ctx, Word* word, Word value) {
  const bool failed =
      threadIdx.x == 0 && shmem_signal_wait_until(ctx, word, SHMEM_CMP_GE, value) < value;
  return !__syncthreads_or(failed);
}

// Puts the edge rows of sweep k in the neighbours' halos, and waits for theirs.
__device__ bool exchange(const warprail::Context& ctx, const Slab& s, State* state, double* grid,
                         Word k) {
  if (s.above >= 0 &&
      shmem_put_signal_block(ctx, grid + (s.above_rows + 1) * s.width, grid + s.width, s.width,
                             &state->from_below, k, SHMEM_SIGNAL_SET, s.above) != WARPRAIL_OK)
    return false;
  if (s.below >= 0 &&
      shmem_put_signal_block(ctx, grid, grid + s.rows * s.width, s.width, &state->from_above, k,
                             SHMEM_SIGNAL_SET, s.below) != WARPRAIL_OK)
    return false;
  return (s.above < 0 || await(ctx, &state->from_above, k)) &&
         (s.below < 0 || await(ctx, &state->from_below, k));
}

// Has one thread reduce the residual. Every PE gets the same bits, and so stops at the same sweep.
__device__ bool decide(const warprail::Context& ctx, const Slab& s, State* state, long long k) {
  state->residual = 4 * __longlong_as_double(atomicExch(&state->largest, 0));
  if (shmem_double_max_reduce(ctx, shmem_team_world(ctx), &state->residual, &state->residual, 1) !=
      WARPRAIL_OK)
    return false;
  state->done = state->residual <= s.tolerance || k == s.limit;
  return true;
}

// Runs every sweep. The blocks wait for each other, so all must be on the GPU at once.
extern "C" __global__ void __launch_bounds__(256, 2)
    jacobi(warprail::Context ctx, Slab s, State* state, double* grids) {
  const double* heat = grids + 2 * s.cells;
  for (long long k = 1; !state->done; ++k) {
    double* next = grids + k % 2 * s.cells;
    double change = sweep(s, next, grids + (k - 1) % 2 * s.cells, heat);
    const bool measured = k % s.every == 0 || k == s.limit;
    if (measured) {  // doubles that are not negative compare as their bits do
      for (int d = 16; d > 0; d /= 2) change = fmax(change, __shfl_xor_sync(~0u, change, d));
      if (threadIdx.x % 32 == 0) atomicMax(&state->largest, Word(__double_as_longlong(change)));
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();  // releases the block's cells to block 0's wait for `arrived`
      atomicAdd(&state->arrived, Word{1});
    }

    if (blockIdx.x == 0) {
      if (!await(ctx, &state->arrived, k * gridDim.x) || !exchange(ctx, s, state, next, k)) return;
      if (threadIdx.x == 0 && (!measured || decide(ctx, s, state, k))) {
        __threadfence();  // releases all cells, the halos and `done` to the wait for `released`
        atomicExch(&state->released, Word(k));
      }
    }
    if (!await(ctx, &state->released, k)) return;
  }
}
