// The 16-bit floating-point types, and conversions between floats that round at most once.
#pragma once
#include "common/base.cuh"

struct Half {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

template <class Real>
constexpr bool kIsBFloat16 = false;
template <>
constexpr bool kIsBFloat16<BFloat16> = true;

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

// Kernels are compiled with -ftz=true, under which a cast would turn a subnormal float into zero.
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

// Two floats whose sum is within 2^-48 of a double, for cards that are slow at float64.
struct alignas(8) FloatPair {
  float high, low;

  __device__ static FloatPair of(double value) {
    const float high = value;
    return {high, float(value - high)};
  }

  // Knuth's exact sum.
  __device__ static FloatPair sum(float first, float second) {
    const float high = first + second, part = high - first;
    return {high, (first - (high - part)) + (second - part)};
  }
};

// Converts a Real to its compute type: double for double, and float for the rest.
template <class Real>
__device__ inline auto promote(Real value) {
  if constexpr (sizeof(Real) == 2)
    return to_float(value);
  else
    return value;
}

template <class Real>
using Promoted = decltype(promote(Real{}));

#if CUKERN_LEVEL >= 80
// Rounds two values into one word, the first in its low half.
__device__ inline uint32_t round_pair(Half, float first, float second) {
  uint32_t word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  return word;
}

__device__ inline uint32_t round_pair(BFloat16, float first, float second) {
  uint32_t word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  return word;
}
#else
__device__ inline uint32_t round_pair(Half, float first, float second) {
  return to_half(first).bits | uint32_t(to_half(second).bits) << 16;
}

__device__ inline uint32_t round_pair(BFloat16, float first, float second) {
  const auto round = [](float value) {
    const uint32_t bits = __float_as_int(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return round(first) | round(second) << 16;
}
#endif

template <class Real>
__device__ inline Real round_to(Promoted<Real> value) {
  if constexpr (sizeof(Real) == 2)
    return {uint16_t(round_pair(Real{}, value, 0))};
  else
    return value;
}

// Extracts value k from Reals that were loaded as 32-bit words. The compiler moves words whole,
// whereas it would unpack and repack 16-bit values.
template <class Real>
__device__ inline float value_in(const uint32_t* words, int k) {
  if constexpr (sizeof(Real) == 4)
    return __int_as_float(words[k]);
  else if constexpr (kIsBFloat16<Real>)
    return __int_as_float(k % 2 ? words[k / 2] & 0xffff0000 : words[k / 2] << 16);
  else
    return to_float(Real{uint16_t(words[k / 2] >> k % 2 * 16)});
}

// a b + c, clamped between 0 and 1, in one instruction. NaN becomes 0.
__device__ inline float saturated_fma(float a, float b, float c) {
#if CUKERN_LEVEL
  asm("fma.rn.ftz.sat.f32 %0, %0, %1, %2;" : "+f"(a) : "f"(b), "f"(c));
  return a;
#else
  return fminf(fmaxf(fmaf(a, b, c), 0), 1);
#endif
}

// Within 2^-11 of the hyperbolic tangent.
__device__ inline float rough_tanh(float value) {
#if CUKERN_LEVEL
  asm("tanh.approx.f32 %0, %0;" : "+f"(value));
  return value;
#else
  return tanhf(value);
#endif
}

// Values that one instruction loads or stores.
template <class Real, int kCount>
struct alignas(kCount * sizeof(Real)) Vector {
  Real values[kCount];
};

// How many Reals fit in a 16-byte load.
template <class Real>
constexpr int kFullVector = 16 / sizeof(Real);

// Eight 16-bit values: a row of a tensor-core matrix.
template <class Element>
using Vec8 = Vector<Element, 8>;

// Rounds to the nearest float32.
__device__ inline double as_single(double value) {
  float rounded;
  narrow(value, rounded);
  return widen(rounded);
}
