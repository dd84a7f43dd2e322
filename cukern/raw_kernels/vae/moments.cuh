// The partial sums from which a GroupNorm's statistics come, which the convolution before it
// leaves.
//
// They are [image][bundle][part]. A bundle is 1 or 4 neighboring channels, all of one group, and a
// part is the pixels that one warp has of one window.
#pragma once
#include "common/base.cuh"

struct alignas(8) Moments {
  float sum, squares;
};

struct MomentsLayout {
  int bundle_channels;
  int bundles;
  int parts;

  __device__ int64_t first(int64_t image, int bundle) const {
    return (image * bundles + bundle) * parts;
  }
};
