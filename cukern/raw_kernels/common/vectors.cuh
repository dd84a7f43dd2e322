// Loads and stores short vectors, in one instruction where that is possible.
//
// The source has `count` values left, `stride` apart, of which at most kCount are used. kAligned
// promises that they are contiguous and aligned, and that `count` is at least kCount or at most 0.
#pragma once
#include "common/numbers.cuh"

// Values from `count` on are loaded as zeros.
template <int kCount, bool kAligned, class Real>
__device__ inline Vector<Real, kCount> load_vector(const Real* first, int64_t stride, int count) {
  Vector<Real, kCount> vec{};
  if constexpr (kAligned) {
    if (count > 0) vec = *(const Vector<Real, kCount>*)first;
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i, first += stride)
      if (i < count) vec.values[i] = *first;
  }
  return vec;
}

// Loads an aligned vector that will not be needed again, without allocating it in the L1 cache.
template <int kCount, class Real>
__device__ inline Vector<Real, kCount> load_streaming(const Real* first) {
  Vector<Real, kCount> vec;
#if CUKERN_LEVEL
#pragma unroll
  for (int i = 0; i < kCount; i += kFullVector<Real>) {
    uint32_t* words = (uint32_t*)(vec.values + i);
    asm("ld.global.nc.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
        : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
        : "l"(first + i));
  }
#else
  for (int i = 0; i < kCount; ++i) vec.values[i] = first[i];
#endif
  return vec;
}

// Loads 16 bytes, and prefetches the 256 around them into the L2 cache.
__device__ inline Vector<uint32_t, 4> load_and_prefetch(const void* first) {
#if CUKERN_LEVEL >= 80
  Vector<uint32_t, 4> vec;
  asm("ld.global.nc.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4];"
      : "=r"(vec.values[0]), "=r"(vec.values[1]), "=r"(vec.values[2]), "=r"(vec.values[3])
      : "l"(first));
  return vec;
#else
  return *(const Vector<uint32_t, 4>*)first;
#endif
}

// Starts bringing memory into the L2 cache.
__device__ inline void prefetch(const void* address) {
#if CUKERN_LEVEL
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

template <bool kAligned, class Real, int kCount>
__device__ inline void store_vector(Real* first, int64_t stride, int count,
                                    const Vector<Real, kCount>& vec) {
  if constexpr (kAligned) {
    if (count > 0) *(Vector<Real, kCount>*)first = vec;
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i, first += stride)
      if (i < count) *first = vec.values[i];
  }
}

// Stores up to `count` of the values in a 32-bit word, at an address that may be aligned only for
// one Real.
template <class Real>
__device__ inline void store_word(Real* first, int count, uint32_t word) {
  const Vector<Real, 2> pair{{{uint16_t(word)}, {uint16_t(word >> 16)}}};
  const bool whole = count > 1 && uint64_t(first) % 4 == 0;
  if (whole) *(uint32_t*)first = word;
  store_vector<false>(first, 1, whole ? 0 : count, pair);
}

__device__ inline void store_word(float* first, int count, float word) {
  if (count > 0) *first = word;
}

// The vector of value(0), value(1) and so on, each rounded to Real.
template <class Real, int kCount, class Value>
__device__ inline Vector<Real, kCount> round_vector(Value value) {
  Vector<Real, kCount> vec;
  if constexpr (sizeof(Real) == 2 && kCount % 2 == 0) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const uint32_t pair = round_pair(Real{}, value(i), value(i + 1));
      vec.values[i] = {uint16_t(pair)}, vec.values[i + 1] = {uint16_t(pair >> 16)};
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) vec.values[i] = round_to<Real>(value(i));
  }
  return vec;
}
