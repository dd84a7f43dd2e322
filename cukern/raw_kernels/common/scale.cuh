// The power of two that brings a group of values into float16's range, and what undoes it.
#pragma once
#include "common/numbers.cuh"

// The greatest power of two that is at most a magnitude. Zero stays zero.
__device__ inline float power_below(float magnitude) {
  return __int_as_float(__float_as_int(magnitude) & 0x7f800000);
}

// 2^kExponent divided by a power of two.
template <int kExponent = 0>
__device__ inline float inverse_power(float power) {
  return __int_as_float((uint32_t(254 + kExponent) << 23) - __float_as_int(power));
}

struct Scale {
  // The least unit for which undo_left() is a normal number, and the greatest for undo_right().
  static constexpr float kLeast = 0x1p-90f, kGreatestRight = 0x1p119f;
  // The parts of a scaled value err by 2^-25 or by 2^-22 of it. Under this, that is over 2^-21.
  static constexpr float kSmall = 0x1p-4f;

  float unit;

  // Brings the group's largest magnitude to between 2^14 and 2^15.
  __device__ static Scale of(float largest, float greatest = 0x1p127f) {
    return {fminf(fmaxf(power_below(largest), kLeast), greatest)};
  }

  __device__ float factor() const { return inverse_power<14>(unit); }

  // A sum of scaled products is multiplied by its left operand's undo_left(), and then by its right
  // operand's undo_right(). Together they divide it by both factors. The first divides by more than
  // its own, so that nothing overflows between the two.
  __device__ float undo_left() const { return unit * 0x1p-36f; }
  __device__ float undo_right() const { return unit * 0x1p8f; }
};
