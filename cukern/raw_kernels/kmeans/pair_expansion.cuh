// The squared distance |x|^2 + |c|^2 - 2 x.c in compensated float32, for cards that are slow at
// float64. Points are shifted by an origin that float32 holds exactly, and are not scaled.
#pragma once
#include "common/pair_tile.cuh"
#include "common/scale.cuh"

// A shifted point's squared length, and a power of two above that length. A PairTile gets the point
// divided by that bound.
struct alignas(16) PairLength {
  FloatPair square;
  float bound;

  __device__ static PairLength of(double square) {
    const FloatPair pair = FloatPair::of(square);
    return {pair, fmaxf(2 * power_below(sqrtf(pair.high)), 0x1p-50f)};
  }
};

class PairRow {
 public:
  PairRow() = default;

  // With a factor that float32 holds badly, or no direction, no square will be of use.
  __device__ PairRow(double square, double factor)
      : length_(PairLength::of(factor > 0x1p-60 && factor < 0x1p60 ? square : infinity())),
        factor_(FloatPair::of(factor)) {}

  // What a PairTile gets for one of the row's values.
  __device__ FloatPair shift(float value, float origin) const {
    const float product = __fmul_rn(value, factor_.high), shrink = inverse_power(length_.bound);
    const float rest = fmaf(value, factor_.low, fmaf(value, factor_.high, -product));
    const auto [high, low] = FloatPair::sum(product, -origin);
    return FloatPair::sum(high * shrink, (low + rest) * shrink);
  }

  // The square from a center, given their PairTile's product. It is 0 if it is under
  // `least_share` of the two squared lengths, or under `least`.
  __device__ float square(PairLength center, FloatPair product, float least_share,
                          float least) const {
    const float times = -2 * length_.bound * center.bound;
    const FloatPair both = FloatPair::sum(length_.square.high, center.square.high);
    const FloatPair all = FloatPair::sum(both.high, times * product.high);
    const float lows = both.low + all.low + length_.square.low + center.square.low;
    const float result = all.high + fmaf(times, product.low, lows);
    return result > fmaf(least_share, both.high, least) ? result : 0;
  }

 private:
  PairLength length_;
  FloatPair factor_;
};
