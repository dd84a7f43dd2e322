// The 16-bit floating-point types, and conversions that lose nothing they need not.
#pragma once
#include "common/base.cuh"

struct Half {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

__device__ inline double infinity() { return __longlong_as_double(0x7ffll << 52); }

__device__ inline float to_float(BFloat16 value) {
  return __int_as_float(uint32_t(value.bits) << 16);
}

#if CUKERN_LEVEL
__device__ inline float to_float(Half value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

__device__ inline Half to_half(float value) {
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}

// CuPy compiles with -ftz=true, under which a cast would turn a subnormal float into zero.
__device__ inline double widen(float value) {
  double result;
  asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
  return result;
}

__device__ inline void narrow(double value, float& result) {
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
}
#else
inline float to_float(Half value) { return host::half_to_float(value.bits); }
inline Half to_half(float value) { return {host::float_to_half(value)}; }
inline double widen(float value) { return value; }
inline void narrow(double value, float& result) { result = float(value); }
#endif

__device__ inline double widen(double value) { return value; }
__device__ inline double widen(Half value) { return to_float(value); }
__device__ inline double widen(BFloat16 value) { return widen(to_float(value)); }
__device__ inline void narrow(double value, double& result) { result = value; }

// Eight 16-bit values: the unit of every vector load, and a row of a tensor-core matrix.
template <class Element>
struct alignas(16) Octet {
  Element values[8];
};
