// Turns fixed-point sums into floats, for their means.
#pragma once
#include "kmeans/update/sums.cuh"

// An unevaluated sum of two doubles, so that the mean of equal rows is exactly that row.
struct DoubleDouble {
  double high = 0, low = 0;

  __device__ void add(double value) {
    const double sum = high + value, added = sum - high;
    low += (high - (sum - added)) + (value - added);
    high = sum;
  }

  __device__ double over(DoubleDouble divisor) const {
    const double quotient = high / divisor.high;
    return quotient +
           (fma(-quotient, divisor.high, high) + low - quotient * divisor.low) / divisor.high;
  }
};

// Converts a fixed-point sum. Each digit is added in two pieces, because it has more bits than a
// double.
__device__ inline DoubleDouble read_sum(const Sums& sums, int cluster, int feature) {
  DoubleDouble total;
  double place = 1;
  for (int limb = 0; limb < sums.limbs; ++limb, place /= sums.base) {
    const int64_t digit = *sums.digit(limb, cluster, feature), tail = digit & 0xfff;
    total.add(double(digit - tail) * place);
    total.add(double(tail) * place);
  }
  DoubleDouble result{total.high};
  result.add(total.low);
  return result;
}
