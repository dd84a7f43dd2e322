// The partial sums that a convolution's epilogue writes for the next GroupNorm.
//
// They are laid out as [image][bundle][part]. A bundle is 1 or 4 neighboring channels of one group,
// and a part is one warp's pixels of one window.
#pragma once
#include "common/base.cuh"

struct alignas(8) Moments {
  float sum, squares;
};

// float32 needs more: a mean far from zero would take the variance's digits. So its sums are those
// of the differences from one of the part's values.
struct alignas(16) ShiftedMoments {
  Moments differences;
  float pivot, count;
};

struct MomentsLayout {
  int bundle_channels;
  int bundles;
  int parts;

  __device__ int64_t first(int64_t image, int bundle) const {
    return (image * bundles + bundle) * parts;
  }
};
