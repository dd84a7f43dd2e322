// Turns a convolution's partial moments into GroupNorm's scale and shift for each channel, stored
// as [image][channel][2]. A block takes one group of one image, and sums in float64.
#include "common/numbers.cuh"
#include "common/reduce.cuh"
#include "vae/moments.cuh"

struct Groups {
  double values;  // In each.
  double eps;
  int number;
  int channels;     // In each.
  bool is_shifted;  // Whether the moments are ShiftedMoments.
};

template <class Source>
__global__ void norm_affine(const float* moments, const Source* weight, const Source* bias,
                            float* norm, MomentsLayout layout, Groups groups) {
  const int group = blockIdx.x % groups.number, image = blockIdx.x / groups.number;
  const int first = group * groups.channels, padded = layout.bundles * layout.bundle_channels;
  const int64_t start = layout.first(image, first / layout.bundle_channels);
  const int64_t count = layout.first(0, groups.channels / layout.bundle_channels);
  double sum = 0, squares = 0;
  if (groups.is_shifted) {
#pragma unroll 8
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
      const ShiftedMoments part = ((const ShiftedMoments*)moments)[start + i];
      const double own = part.differences.sum + double(part.count) * part.pivot;
      sum += own, squares += part.differences.squares + part.pivot * (own + part.differences.sum);
    }
  } else {
#pragma unroll 8
    for (int64_t i = threadIdx.x; i < count / 2; i += blockDim.x) {
      const auto [early, late] = ((const Vector<Moments, 2>*)moments)[start / 2 + i].values;
      sum += double(early.sum) + late.sum, squares += double(early.squares) + late.squares;
    }
  }
  const double mean = reduce_block(sum, Sum{}) / groups.values;
  const double variance = reduce_block(squares, Sum{}) / groups.values - mean * mean;
  // If the squares overflowed, 0 * variance makes this NaN. It would otherwise be 0, and hide the
  // overflow.
  const double inverse = 1 / sqrt((variance < 0 ? 0 : variance) + groups.eps) + 0 * variance;

  const int real_end = first + groups.channels, end = group + 1 < groups.number ? real_end : padded;
  for (int channel = first + threadIdx.x; channel < end; channel += blockDim.x) {
    const double scale = channel < real_end ? inverse * widen(weight[channel]) : 0;
    const double shift = channel < real_end ? widen(bias[channel]) - mean * scale : 0;
    ((Vector<float, 2>*)norm)[image * padded + channel] = {{float(scale), float(shift)}};
  }
}
