// The part of CUDA C that our kernels use, for the system's C++ compiler. It includes no standard
// header, because those would take longer to compile than a kernel.
#pragma once
#include "host/scheduler.h"

#define __global__
#define __device__
#define __host__
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)

namespace host {

template <class To, class From>
inline To bit_cast(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

template <class T>
T& poisoned_once_a_block() {
  static T storage;
  static unsigned long long owner;
  if (owner != blocks_started) __builtin_memset((void*)&storage, 0xff, sizeof storage);
  owner = blocks_started;
  return storage;
}

template <class Ready>
void wait_until(const Ready& ready) {
  wait_until([](const void* context) { return (*(const Ready*)context)(); }, &ready);
}

// In a form that the compiler can vectorize.
inline float half_to_float(unsigned short bits) {
  const int size = bits & 0x7fff, subnormal = -(size < 0x400);
  const int normal = (size << 13) + (112 << 23) + (-(size >= 0x7c00) & 112 << 23);
  const int tiny = bit_cast<int>(size * 0x1p-24f);
  return bit_cast<float>((tiny & subnormal) | (normal & ~subnormal) | unsigned(bits >> 15) << 31);
}

inline unsigned short float_to_half(float value) {
  const unsigned bits = bit_cast<unsigned>(value), sign = bits >> 31 << 15, size = bits << 1 >> 1;
  if (value != value) return 0x7fff;
  if (__builtin_fabsf(value) >= 65520) return sign | 0x7c00;
  if (size < 113 << 23) return sign | unsigned(__builtin_rintf(__builtin_fabsf(value) * 0x1p24f));
  return sign | (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
}

// Calls a kernel with the arguments that a table of pointers names, as cuLaunchKernel does.
template <class... Taken>
void call(void (*kernel)(Taken...), void** arguments) {
  struct Call {
    Call(void (*kernel)(Taken...), Taken... taken) { kernel(taken...); }
  };
  Call{kernel, *(Taken*)*arguments++...};  // Braces evaluate from left to right.
}

}  // namespace host

inline void __syncthreads() { host::sync_block(); }
inline void __syncwarp(unsigned mask = ~0u) { host::exchange(mask, 0); }
inline void __threadfence_block() {}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  const int source = threadIdx.x % 32 / width * width + (lane & (width - 1));
  return host::bit_cast<T>(host::exchange(mask, host::bit_cast<unsigned long long>(value))[source]);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  return __shfl_sync(mask, value, threadIdx.x ^ step);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const unsigned long long* votes = host::exchange(mask, vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= unsigned(votes[lane] & 1) << lane;
  return ballot & mask;
}

inline int __reduce_max_sync(unsigned mask, int value) {
  const unsigned long long* values = host::exchange(mask, value);
  for (int lane = 0; lane < 32; ++lane) value = int(values[lane]) > value ? values[lane] : value;
  return value;
}

inline unsigned __match_any_sync(unsigned mask, unsigned value) {
  const unsigned long long* values = host::exchange(mask, value);
  unsigned peers = 0;
  for (int lane = 0; lane < 32; ++lane) peers |= unsigned(values[lane] == value) << lane;
  return peers & mask;
}

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

// Threads take turns only where they wait, so plain updates are atomic.
template <class T>
T atomicExch(T* target, T value) {
  const T old = *target;
  *target = value;
  return old;
}

template <class T>
T atomicAdd(T* target, T value) {
  static_assert(T(0.5) == 0, "a floating-point atomic would make results differ between runs");
  return atomicExch<T>(target, *target + value);
}

template <class T>
T atomicMax(T* target, T value) {
  return atomicExch(target, max(*target, value));
}

template <class T>
T atomicMin(T* target, T value) {
  return atomicExch(target, min(*target, value));
}

template <class T>
T atomicOr(T* target, T bits) {
  return atomicExch(target, *target | bits);
}

template <class T>
T atomicCAS(T* target, T expected, T value) {
  return atomicExch(target, *target == expected ? value : *target);
}

inline int __vimin3_s32(int a, int b, int c) { return min(min(a, b), c); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << shift % 32 >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> shift % 32;
}
inline int __float_as_int(float value) { return host::bit_cast<int>(value); }
inline float __int_as_float(int bits) { return host::bit_cast<float>(bits); }
inline long long __double_as_longlong(double value) { return host::bit_cast<long long>(value); }
inline double __longlong_as_double(long long bits) { return host::bit_cast<double>(bits); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }

inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float fmaxf(float a, float b) { return a < b || a != a ? b : a; }
inline float fminf(float a, float b) { return b < a || a != a ? b : a; }
inline float fabsf(float value) { return __builtin_fabsf(value); }
inline float sqrtf(float value) { return __builtin_sqrtf(value); }
inline float rsqrtf(float value) { return 1 / __builtin_sqrtf(value); }
inline float exp2f(float value) { return __builtin_exp2f(value); }
inline float expf(float value) { return __builtin_expf(value); }
inline float cosf(float value) { return __builtin_cosf(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline double fmax(double a, double b) { return a < b || a != a ? b : a; }
inline float tanhf(float value) { return __builtin_tanhf(value); }
inline float rintf(float value) { return __builtin_rintf(value); }
inline float log2f(float value) { return __builtin_log2f(value); }
inline float logf(float value) { return __builtin_logf(value); }
inline float ceilf(float value) { return __builtin_ceilf(value); }
inline float log1pf(float value) { return __builtin_log1pf(value); }
inline float expm1f(float value) { return __builtin_expm1f(value); }
inline float log(float value) { return __builtin_logf(value); }
inline float pow(float base, float power) { return __builtin_powf(base, power); }
inline double log(double value) { return __builtin_log(value); }
inline double pow(double base, double power) { return __builtin_pow(base, power); }
inline double cos(double value) { return __builtin_cos(value); }
inline double exp(double value) { return __builtin_exp(value); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline double fabs(double value) { return __builtin_fabs(value); }
inline double floor(double value) { return __builtin_floor(value); }
inline double sqrt(double value) { return __builtin_sqrt(value); }
