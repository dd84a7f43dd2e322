// The partial sums that a convolution's epilogue writes for the next norm.
//
// GroupNorm's are moments, laid out as [image][bundle][part]. A bundle is 1 or 4 neighboring
// channels of one group, and a part is one warp's pixels of one window.
//
// RMSNorm's are sums of squares, laid out as [pixel][panel of channels].
#pragma once
#include "common/base.cuh"

enum NormKind { kGroupNorm, kRmsNorm };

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
