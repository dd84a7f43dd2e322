// Draws from independent normal distributions. A value's noise depends only on the seed and on its
// position: it is that output of SplitMix64, through the Box-Muller transform.
#include "common/numbers.cuh"
#include "common/random.cuh"

constexpr double kPi = 3.14159265358979324;

template <class Real>
__global__ void sample_latents(const Real* mean, const Real* logvar, Real* z, int64_t size,
                               int64_t seed) {
  using Value = Promoted<Real>;
  for (const int64_t item : grid_stride(size)) {
    const uint64_t bits = split_mix(seed, item);
    const Value uniform = (uint32_t(bits >> 32) + Value(0.5)) * Value(0x1p-32);
    const Value angle = int(bits) * Value(0x1p-31 * kPi), half = promote(logvar[item]) / 2;
    Value spread;
    if constexpr (sizeof(Value) == 8)
      spread = exp(half) * sqrt(-2 * log(uniform)) * cos(angle);
    else
      spread = expf(half) * sqrtf(-2 * logf(uniform)) * cosf(angle);
    z[item] = round_to<Real>(promote(mean[item]) + spread);
  }
}
