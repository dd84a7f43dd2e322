// Reading and writing a short run of values, in one instruction where that is possible.
//
// A run has `count` values `step` apart, of which the first kCount are used. kWhole promises that
// they are adjacent and aligned, and that `count` is at least kCount or at most 0.
#pragma once
#include "common/numbers.cuh"

// Values past the run's end read as zero.
template <int kCount, bool kWhole, class Real>
__device__ inline Vector<Real, kCount> read_run(const Real* first, int64_t step, int count) {
  Vector<Real, kCount> run{};
  if constexpr (kWhole) {
    if (count > 0) run = *(const Vector<Real, kCount>*)first;
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i, first += step)
      if (i < count) run.values[i] = *first;
  }
  return run;
}

// Reads a whole run that will not be wanted again, and leaves the L1 cache to what will.
template <int kCount, class Real>
__device__ inline Vector<Real, kCount> read_once(const Real* first) {
  Vector<Real, kCount> run;
#if CUKERN_LEVEL
#pragma unroll
  for (int i = 0; i < kCount; i += kFullVector<Real>) {
    uint32_t* words = (uint32_t*)(run.values + i);
    asm("ld.global.nc.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
        : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
        : "l"(first + i));
  }
#else
  for (int i = 0; i < kCount; ++i) run.values[i] = first[i];
#endif
  return run;
}

// Reads 16 bytes, and has the L2 cache fetch the 256 around them, which will be wanted soon.
__device__ inline Vector<uint32_t, 4> read_ahead(const void* first) {
#if CUKERN_LEVEL >= 80
  Vector<uint32_t, 4> run;
  asm("ld.global.nc.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4];"
      : "=r"(run.values[0]), "=r"(run.values[1]), "=r"(run.values[2]), "=r"(run.values[3])
      : "l"(first));
  return run;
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

template <bool kWhole, class Real, int kCount>
__device__ inline void write_run(Real* first, int64_t step, int count,
                                 const Vector<Real, kCount>& run) {
  if constexpr (kWhole) {
    if (count > 0) *(Vector<Real, kCount>*)first = run;
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i, first += step)
      if (i < count) *first = run.values[i];
  }
}

// Writes up to `count` of the values in a word, to any place that a Real may have.
template <class Real>
__device__ inline void write_word(Real* first, int count, uint32_t word) {
  const Vector<Real, 2> pair{{{uint16_t(word)}, {uint16_t(word >> 16)}}};
  const bool whole = count > 1 && uint64_t(first) % 4 == 0;
  if (whole) *(uint32_t*)first = word;
  write_run<false>(first, 1, whole ? 0 : count, pair);
}

__device__ inline void write_word(float* first, int count, float word) {
  if (count > 0) *first = word;
}

// The vector of value(0), value(1) and so on, each rounded to Real.
template <class Real, int kCount, class Value>
__device__ inline Vector<Real, kCount> round_run(Value value) {
  Vector<Real, kCount> run;
  if constexpr (sizeof(Real) == 2 && kCount % 2 == 0) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const uint32_t pair = round_pair(Real{}, value(i), value(i + 1));
      run.values[i] = {uint16_t(pair)}, run.values[i + 1] = {uint16_t(pair >> 16)};
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) run.values[i] = round_to<Real>(value(i));
  }
  return run;
}
