// The tile product by ldmatrix and mma.sync, for every card but Hopper. Kernels use tile.cuh or
// warp_tile.cuh.
#pragma once
#include "common/operand.cuh"
#include "common/reduce.cuh"
#include "common/scale.cuh"

// In 32-bit arithmetic, so that constant offsets become part of the instruction.
__device__ inline uint32_t address_of(uint32_t vec8) {
  return shared_address(dynamic_shared()) + 16 * vec8;
}

// Lanes 8i to 8i + 7 give the Vec8s that are the rows of the 8 x 8 matrix that is loaded into
// fragments[i].
__device__ inline void load_matrices(uint32_t (&fragments)[4], int row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(address_of(row))
               : "memory");
}

__device__ inline void load_transposed(uint32_t (&fragments)[4], int row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(address_of(row))
               : "memory");
}

// Adds the product of 16 x 16 values of A and 8 x 16 of B.
#if CUKERN_LEVEL >= 80
#define CUKERN_MMA(Element, type)                                                         \
  __device__ inline void mma(Element, float* acc, const uint32_t* a, const uint32_t* b) { \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                   \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
                 : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                 \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));     \
  }

CUKERN_MMA(Half, "f16")
CUKERN_MMA(BFloat16, "bf16")
#else
__device__ inline void mma(Half, float* acc, const uint32_t* a, const uint32_t* b) {
#pragma unroll
  for (int half = 0; half < 2; ++half)
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
}
#endif

__device__ inline void fetch_left(Operand a, int atom, uint32_t (&pairs)[4]) {
  const int lane = lane_index();
  a.first += atom * a.atom_pitch;
  load_matrices(pairs, vec8_of(a, first_warp_row() + lane % 16, lane / 16));
}

__device__ inline void fetch_left(Lines a, int, uint32_t (&pairs)[4]) {
  const int lane = lane_index();
  load_transposed(pairs, vec8_of(a, first_warp_row() + (lane & 8), lane / 16 * 8 + lane % 8));
}

__device__ inline void fetch_left(const Fragment& a, int, uint32_t (&pairs)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) pairs[i] = a.pairs[i];
}

// Loads rows `first` to `first + 15` of B.
__device__ inline void fetch_right(Operand b, int first, uint32_t (&pairs)[4]) {
  const int lane = lane_index();
  const int row = vec8_of(b, lane / 16 * 8 + lane % 8, lane / 8 % 2);
  load_matrices(pairs, row + first / 8 * b.pitch);
}

__device__ inline void fetch_right(Lines b, int first, uint32_t (&pairs)[4]) {
  load_transposed(pairs, vec8_of(b, first + lane_index() / 16 * 8, lane_index() % 16));
}

// Turing's tensor cores lack bfloat16. Once scaled, a float16 holds it exactly, down to 2^-31 of
// the largest of the 16 values that a row has in one K step. This converts a quad's row in place.
__device__ inline Scale scale_to_halves(uint32_t& early, uint32_t& late) {
  const uint32_t words[2] = {uint32_t(opaque(early)), uint32_t(opaque(late))};
  const auto value = [&](int k) { return value_in<BFloat16>(words, k); };
  float largest = 0;
#pragma unroll
  for (int k = 0; k < 4; ++k) largest = fmaxf(largest, fabsf(value(k)));
  const Scale scale = Scale::of(reduce_lanes<4>(largest, Max{}, kWholeWarp));
  early = round_pair(Half{}, value(0) * scale.factor(), value(1) * scale.factor());
  late = round_pair(Half{}, value(2) * scale.factor(), value(3) * scale.factor());
  return scale;
}

// The same as mma(), for each atom, with an A that scale_to_halves() has converted.
template <int kAtomsM, int kCount>
__device__ inline void mma_scaled(float (&acc)[kAtomsM][kCount], int first,
                                  const uint32_t (&a)[kAtomsM][4],
                                  const float (&undo_a)[kAtomsM][2], uint32_t* b) {
  const float own = scale_to_halves(b[0], b[1]).undo_right();
  const float undo_b[2] = {__shfl_sync(kWholeWarp, own, lane_index() % 4 * 8),
                           __shfl_sync(kWholeWarp, own, lane_index() % 4 * 8 + 4)};
#pragma unroll
  for (int atom = 0; atom < kAtomsM; ++atom) {
    float product[4] = {};
    mma(Half{}, product, a[atom], b);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      acc[atom][first + i] += product[i] * undo_a[atom][i / 2] * undo_b[i % 2];
  }
}

// Adds one K step to a tile's accumulators.
template <class Element, int kAtomsM, int kCount, class Left, class Right>
__device__ inline void add_step(float (&acc)[kAtomsM][kCount], const Left& a, Right b) {
  constexpr bool kScales = CUKERN_LEVEL < 80 && kIsBFloat16<Element>;
  uint32_t left[kAtomsM][4], right[4];
  float undo_left[kAtomsM][2];
#pragma unroll
  for (int atom = 0; atom < kAtomsM; ++atom) {
    fetch_left(a, atom, left[atom]);
#pragma unroll
    for (int i = 0; i < 2 * kScales; ++i)
      undo_left[atom][i] = scale_to_halves(left[atom][i], left[atom][i + 2]).undo_left();
  }
#pragma unroll
  for (int first = 0; first < kCount; first += 4) {
    if (first % 8 == 0) fetch_right(b, 2 * first, right);
    if constexpr (kScales)
      mma_scaled(acc, first, left, undo_left, right + first % 8 / 2);
    else
#pragma unroll
      for (int atom = 0; atom < kAtomsM; ++atom)
        mma(Element{}, acc[atom] + first, left[atom], right + first % 8 / 2);
  }
}
