// What GroupNorm's kernels share: a group's statistics, and the affine map of each channel.
#pragma once
#include "common/vectors.cuh"
#include "functional/activation.cuh"

struct Norm {
  int64_t pixels;
  double eps;
  int channels;
  int group_channels;
  bool channels_last;
  bool activate;
};

struct Statistics {
  double mean, inverse_deviation;

  __device__ static Statistics of(double mean, double variance, double eps) {
    return {mean, 1 / sqrt(variance + eps)};
  }
};

// `center` is the mean, rounded to the compute type. Subtracting it first is exact for values near
// the mean, however large that is. The rounding error of the center goes into the shift.
template <class Real>
struct ChannelMap {
  Promoted<Real> center, scale, shift;

  __device__ static ChannelMap of(Statistics group, const Real* weight, const Real* bias,
                                  int channel) {
    using Compute = Promoted<Real>;
    const Compute center = group.mean;
    const double scale = group.inverse_deviation * (weight ? promote(weight[channel]) : 1);
    const double shift = (bias ? promote(bias[channel]) : 0) - (group.mean - center) * scale;
    return {center, Compute(scale), Compute(shift)};
  }

  __device__ Promoted<Real> operator()(Promoted<Real> value, bool activate) const {
    const Promoted<Real> mapped = (value - center) * scale + shift;
    return activate ? silu_of(mapped) : mapped;
  }
};
