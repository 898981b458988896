// Experts that multiply each value by a gain of their own.
#include <warprail/moe.cuh>

extern "C" __global__ void experts(const __grid_constant__ warprail::moe::Exchange x) {
  using namespace warprail::moe;
  for (int e = 0; e < x.local_experts; ++e) {
    const float gain = 1 + (x.ctx.my_pe * x.local_experts + e) / 64.0f;
    const size_t end = static_cast<size_t>(x.offsets[e] + x.counts[e]) * x.hidden;
    for (size_t i =
             static_cast<size_t>(x.offsets[e]) * x.hidden + blockIdx.x * blockDim.x + threadIdx.x;
         i < end; i += gridDim.x * blockDim.x) {
      const float value = x.fp8 ? from_fp8(x.tokens[i]) * x.scales[i / kScaleRun]
                                : from_bf16(reinterpret_cast<unsigned short*>(x.tokens)[i]);
      x.outputs[i] = to_bf16(value * gain);
    }
  }
}
