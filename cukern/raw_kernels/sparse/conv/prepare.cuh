// What the kernel that packs a weight does besides, so that a layer needs no more launches.
#pragma once
#include "common/numbers.cuh"

// Turns BatchNorm's running statistics and parameters into each channel's scale and shift. `gain`
// and `shift` may be null, and if `affine` is, there is no BatchNorm.
template <class Stat, class Wide>
__device__ inline void fold_norm(const Stat* mean, const Stat* variance, const Stat* gain,
                                 const Stat* shift, Wide* affine, int channels, double epsilon) {
  for (const int64_t channel : grid_stride(affine ? channels : 0)) {
    const double scale =
        (gain ? widen(gain[channel]) : 1) / sqrt(widen(variance[channel]) + epsilon);
    affine[2 * channel] = scale;
    affine[2 * channel + 1] = (shift ? widen(shift[channel]) : 0) - widen(mean[channel]) * scale;
  }
}

// `taken` is the counter of tile_scheduler.cuh, or null.
__device__ inline void clear_counter(int* taken) {
  if (taken && blockIdx.x == 0 && threadIdx.x == 0) *taken = 0;
}
