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

// GeForce cards are slow at float64, so narrower values are first summed in float32. That will not
// do where their squares overflow, or where those that underflow are not dwarfed by eps.
template <class Real>
__device__ inline bool suits_float32(double eps) {
  return sizeof(Real) < 8 && eps > 0x1p-90;
}

__device__ inline bool is_finite(double value) { return fabs(value) < infinity(); }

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

  __device__ Promoted<Real> operator()(Promoted<Real> value, bool activate) const {
    const Promoted<Real> mapped = (value - center) * scale + shift;
    return activate ? silu_of(mapped) : mapped;
  }
};

// A group's statistics in the compute type, so that its channels' maps need no float64.
template <class Real>
struct GroupMap {
  Promoted<Real> center, scale, shift;

  __device__ explicit GroupMap(Statistics group)
      : center(group.mean),
        scale(group.inverse_deviation),
        shift((center - group.mean) * group.inverse_deviation) {}

  __device__ ChannelMap<Real> channel(const Real* weight, const Real* bias, int index) const {
    const Promoted<Real> gain = weight ? promote(weight[index]) : 1;
    return {center, scale * gain, shift * gain + (bias ? promote(bias[index]) : 0)};
  }
};
