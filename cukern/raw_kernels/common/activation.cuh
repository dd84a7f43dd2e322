// What may follow a convolution and its bias in inference: BatchNorm, and then ReLU.
#pragma once
#include "common/vectors.cuh"

template <class Wide>
struct Activation {
  using Affine = Vector<Wide, 2>;

  const Wide* affine;  // Each channel's scale and shift, or null.
  bool relu;

  __device__ bool is_identity() const { return !affine && !relu; }

  __device__ Affine of(int channel, bool exists = true) const {
    return affine && exists ? ((const Affine*)affine)[channel] : Affine{Wide(1), Wide(-0.0)};
  }

  // A NaN stays one.
  __device__ Wide operator()(Wide value, Affine own) const {
    value = value * own.values[0] + own.values[1];
    return relu && value < 0 ? 0 : value;
  }
};
