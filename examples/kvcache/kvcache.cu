#include <warprail/shmem.cuh>

using Word = unsigned long long;

// One layer of one request, as in cache.go.
struct Layer {
  long long request, number;
  long long pages, words;  // words in a page
};

// What the model computes for word i of a layer, as in host.go.
__device__ Word value(const Layer& layer, Word i) {
  return layer.request * ((layer.number * layer.pages * layer.words + i) * 0x9e3779b97f4a7c15 | 1);
}

// Calls visit with each word of this block's pages, and what belongs there.
template <class Visit>
__device__ void each_word(const Layer& layer, Word* pool, const long long* table, Visit visit) {
  for (long long page = blockIdx.x; page < layer.pages; page += gridDim.x) {
    Word* words = pool + table[page] * layer.words;
    for (long long i = threadIdx.x; i < layer.words; i += blockDim.x)
      visit(words[i], value(layer, page * layer.words + i));
  }
}

extern "C" __global__ void compute(Layer layer, Word* pool, const long long* tables, long long at) {
  each_word(layer, pool, tables + at, [](Word& word, Word right) { word = right; });
}

extern "C" __global__ void check(Layer layer, Word* pool, const long long* tables, long long at,
                                 Word* wrong) {
  each_word(layer, pool, tables + at, [=](Word word, Word right) {
    if (word != right) atomicAdd(wrong, Word{1});
  });
}

// Each block sends a share of the pages, and adds their number to the signal. The kernel may end
// while the proxy still reads them. An error sticks to the PE, and ends its next wait.
extern "C" __global__ void __launch_bounds__(256, 2)
    transfer(warprail::Context ctx, Layer layer, Word* pool, const long long* tables, long long to,
             long long from, Word* signals, long long signal, int pe) {
  const long long begin = layer.pages * blockIdx.x / gridDim.x;
  const long long count = layer.pages * (blockIdx.x + 1) / gridDim.x - begin;
  shmem_put_pages_signal_nbi_block(ctx, pool, pool, layer.words, tables + to + begin,
                                   tables + from + begin, count, signals + signal, count,
                                   SHMEM_SIGNAL_ADD, pe);
}
