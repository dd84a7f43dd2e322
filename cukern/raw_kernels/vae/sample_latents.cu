// Draws from independent normal distributions. A value's noise depends only on the seed and on its
// position: it is that output of SplitMix64, through the Box-Muller transform.
#include "common/numbers.cuh"

__device__ inline uint64_t split_mix(uint64_t seed, uint64_t position) {
  uint64_t bits = seed + (position + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

template <class Real>
__global__ void sample_latents(const Real* mean, const Real* logvar, Real* z, int64_t size,
                               int64_t seed) {
  for (const int64_t item : grid_stride(size)) {
    const uint64_t bits = split_mix(seed, item);
    const float uniform = (float(uint32_t(bits >> 32)) + 0.5f) * 0x1p-32f;
    const float angle = float(int(bits)) * 0x1p-31f * 3.14159265f;
    const float noise = sqrtf(-2 * logf(uniform)) * cosf(angle);
    const float deviation = expf(0.5f * float(promote(logvar[item])));
    z[item] = round_to<Real>(promote(mean[item]) + deviation * noise);
  }
}
