// Turns BatchNorm's running statistics and parameters into each channel's scale and shift.
// `weight` and `bias` may be null.
#include "common/numbers.cuh"

template <class Real, class Wide>
__global__ void fold_norm(const Real* mean, const Real* variance, const Real* weight,
                          const Real* bias, Wide* affine, int channels, double epsilon) {
  for (const int64_t channel : grid_stride(channels)) {
    const double gain = weight ? widen(weight[channel]) : 1;
    const double scale = gain / sqrt(widen(variance[channel]) + epsilon);
    affine[2 * channel] = scale;
    affine[2 * channel + 1] = (bias ? widen(bias[channel]) : 0) - widen(mean[channel]) * scale;
  }
}
