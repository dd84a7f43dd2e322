// What a weighted product multiplies each value of its matrix by: a power of the same value of
// own * other^T, which is never stored. Negative powers are of at least `least_base`.
#pragma once
#include "common/numbers.cuh"

enum Weight { kUnweighted, kInverse, kPower };

__device__ inline float quotient(float a, float b) { return __fdividef(a, b); }
__device__ inline double quotient(double a, double b) { return a / b; }
__device__ inline float raised(float base, float power) { return exp2f(power * log2f(base)); }
__device__ inline double raised(double base, double power) { return pow(base, power); }

template <int kWeight, class Real>
__device__ inline Real weighted(Real value, Real model, Real power, Real least_base) {
  if constexpr (kWeight == kInverse) return quotient(value, max(model, least_base));
  return value * raised(power < 0 ? max(model, least_base) : model, power);
}
