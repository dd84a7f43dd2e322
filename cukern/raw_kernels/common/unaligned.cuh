// Loads a K chunk whose values are contiguous but not aligned. Loading them one by one would take
// up to sixteen instructions, so it is extracted from the three aligned vectors around it. Those
// may reach 15 bytes past its last value.
#pragma once
#include "common/k_chunk.cuh"

template <class Real>
struct UnalignedKChunk {
  Vector<uint32_t, 4> vectors[3];
  int skipped, bytes;

  // Values from `count` on become zeros.
  __device__ static UnalignedKChunk read(const Real* first, int count) {
    UnalignedKChunk k_chunk;
    k_chunk.skipped = uint64_t(first) % 16;
    k_chunk.bytes = min(max(count, 0), kChunkK<Real>) * sizeof(Real);
    const auto* aligned = (const uint32_t*)((const char*)first - k_chunk.skipped);
    const int end = count > 0 ? k_chunk.skipped + k_chunk.bytes : 0;
#pragma unroll
    for (int i = 0; i < 3; ++i)
      k_chunk.vectors[i] = load_vector<4, true>(aligned + 4 * i, 1, end - 16 * i);
    return k_chunk;
  }

  __device__ void store(Vec8<MmaType<Real>>* first, Vec8<MmaType<Real>>* second) const {
    // Registers cannot be indexed at run time, so this is a barrel shift: one conditional move for
    // each bit of the misalignment.
    uint32_t words[12];
#pragma unroll
    for (int i = 0; i < 12; ++i) words[i] = vectors[i / 4].values[i % 4];
#pragma unroll
    for (int i = 0; i < 10; ++i) words[i] = skipped & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 9; ++i) words[i] = skipped & 4 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if constexpr (!kIsFloat32<Real>) {
        words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skipped);
        if (bytes == 4 * i + 2) words[i] &= 0xffff;
      }
      if (bytes <= 4 * i) words[i] = 0;
    }
    *(Vector<uint32_t, 4>*)first = {words[0], words[1], words[2], words[3]};
    *(Vector<uint32_t, 4>*)second = {words[4], words[5], words[6], words[7]};
  }
};
