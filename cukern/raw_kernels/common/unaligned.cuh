// A unit whose values are contiguous, but not aligned. Loading them one by one would take up to
// sixteen instructions, so it is cut out of the three aligned vectors around it. Those may reach
// 15 bytes past its last value.
#pragma once
#include "common/k_chunk.cuh"

template <class Real>
struct UnalignedUnit {
  Vector<uint32_t, 4> vectors[3];
  int skipped, bytes;

  // Values from `count` on become zeros.
  __device__ static UnalignedUnit read(const Real* first, int count) {
    UnalignedUnit unit;
    unit.skipped = uint64_t(first) % 16;
    unit.bytes = min(max(count, 0), kUnitDepth<Real>) * sizeof(Real);
    const auto* aligned = (const uint32_t*)((const char*)first - unit.skipped);
    const int end = count > 0 ? unit.skipped + unit.bytes : 0;
#pragma unroll
    for (int i = 0; i < 3; ++i)
      unit.vectors[i] = read_run<4, true>(aligned + 4 * i, 1, end - 16 * i);
    return unit;
  }

  __device__ void store(Vec8<Part<Real>>* first, Vec8<Part<Real>>* second) const {
    // Registers cannot be indexed, so the words move down by each bit of the distance in turn.
    uint32_t words[12];
#pragma unroll
    for (int i = 0; i < 12; ++i) words[i] = vectors[i / 4].values[i % 4];
#pragma unroll
    for (int i = 0; i < 10; ++i) words[i] = skipped & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 9; ++i) words[i] = skipped & 4 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if constexpr (!kIsSplit<Real>) {
        words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skipped);
        if (bytes == 4 * i + 2) words[i] &= 0xffff;
      }
      if (bytes <= 4 * i) words[i] = 0;
    }
    if constexpr (kIsSplit<Real>) {
      Unit<float> unit;
#pragma unroll
      for (int i = 0; i < 8; ++i) unit.halves[i / 4].values[i % 4] = __int_as_float(words[i]);
      unit.store(first, second);
    } else {
      *(Vector<uint32_t, 4>*)first = {words[0], words[1], words[2], words[3]};
      *(Vector<uint32_t, 4>*)second = {words[4], words[5], words[6], words[7]};
    }
  }
};
