// The weights of a weighted product. Each value of the matrix is multiplied by a power of the same
// element of own * other^T, which is never stored. The base of a negative power is at least
// `least_base`.
#pragma once
#include "common/numbers.cuh"

enum Weighting { kUnweighted, kInverse, kPower };

__device__ inline float quotient(float a, float b) { return __fdividef(a, b); }
__device__ inline double quotient(double a, double b) { return a / b; }
__device__ inline float raised(float base, float power) { return exp2f(power * log2f(base)); }
__device__ inline double raised(double base, double power) { return pow(base, power); }

template <int kWeighting, class Real>
__device__ inline Real weighted(Real value, Real model, Real power, Real least_base) {
  if constexpr (kWeighting == kInverse) return quotient(value, max(model, least_base));
  return value * raised(power < 0 ? max(model, least_base) : model, power);
}
