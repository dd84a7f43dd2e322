// The tile product: a warpgroup adds A (64 kSlabs x 16) times the transpose of B (kWidth x 16),
// both in shared memory, to float32 sums in its registers.
//
// It has three bodies (wgmma, mma.sync and plain multiply-adds) that leave the sums in the same
// registers, so a kernel is written once:
//
//   tile.begin();
//   for (step ...) tile.multiply(a, b, step > 0);
//   tile.commit();
//   tile.wait();
#pragma once
#include "common/numbers.cuh"
#if CUKERN_LEVEL == 90
#include "common/wgmma.cuh"
#elif CUKERN_LEVEL == 80
#include "common/mma.cuh"
#endif

constexpr int kSlabRows = 64;
constexpr int kStepDepth = 16;

// One multiply() errs by at most this share of |old sum| + the sum of its 16 |products|, when no
// operand is subnormal. Tensor cores align the addends to the largest and truncate them. In units
// of 2^-23: Hopper keeps two guard bits, so it loses 16 / 4, and 1 more when it truncates the sum;
// Ampere adds 8 products at a time with one guard bit, so 2 (8 / 2 + 1); multiply-adds lose 16 / 2.
constexpr float kStepError = CUKERN_LEVEL == 90 ? 0x1p-20f : 0x1p-19f;

// A matrix of depth 16 in dynamic shared memory: one octet a row from octet number `first`, and the
// rest of each row `gap` octets later.
struct Operand {
  int first;
  int gap;
};

template <class Element, int kSlabs, int kWidth>
class Tile {
 public:
  // A thread holds kRows x kColumns of the sums. A row is spread over a quad of four lanes.
  static constexpr int kRows = 2 * kSlabs;
  static constexpr int kColumns = kWidth / 4;

  __device__ static int row(int i) {
    return i / 2 * kSlabRows + threadIdx.x % kWarpgroupSize / kWarpSize * 16 + i % 2 * 8 +
           lane_index() / 4;
  }
  __device__ static int column(int j, int quad_lane = threadIdx.x % 4) {
    return (j >> 1) * 8 + quad_lane * 2 + (j & 1);
  }
  __device__ float& operator()(int i, int j) { return sums_[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2]; }

#if CUKERN_LEVEL == 90
  __device__ void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  __device__ void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

  // Waits until all but the latest kPending commits have read their operands. With none pending,
  // the sums are ready.
  template <int kPending = 0>
  __device__ void wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
    if constexpr (kPending == 0) {
#pragma unroll
      for (int i = 0; i < kSlabs * kWidth / 2; ++i)  // Keeps later reads below the wait.
        asm volatile("" : "+f"(sums_[i / (kWidth / 2)][i % (kWidth / 2)])::"memory");
    }
  }

  // Without `keep`, the product replaces the sums.
  __device__ void multiply(Operand a, Operand b, bool keep) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab)
      wgmma(Element{}, sums_[slab], describe({a.first + slab * kSlabRows, a.gap}), describe(b),
            keep);
  }

 private:
  // Counted in octets: the start, the step along the depth, and the step to the next 8 rows.
  __device__ static uint64_t describe(Operand matrix) {
    return shared_address(dynamic_shared()) / 16 + matrix.first + (matrix.gap << 16) | 8ull << 32;
  }
#else
  __device__ void begin() {}
  __device__ void commit() {}
  template <int kPending = 0>
  __device__ void wait() {}

  __device__ void multiply(Operand a, Operand b, bool keep) {
    if (!keep) {
#pragma unroll
      for (int i = 0; i < kRows * kColumns; ++i) (*this)(i / kColumns, i % kColumns) = 0;
    }
    add_product(a, b);
  }

 private:
  __device__ static const Octet<Element>* start(Operand matrix) {
    return (const Octet<Element>*)dynamic_shared() + matrix.first;
  }

#if CUKERN_LEVEL == 80
  __device__ void add_product(Operand a, Operand b) {
    const int lane = lane_index(), first_row = row(0) - lane / 4;
    uint32_t left[kSlabs][4], right[4];
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab)
      load_matrices(left[slab],
                    start(a) + slab * kSlabRows + first_row + lane % 16 + lane / 16 * a.gap);
#pragma unroll
    for (int first = 0; first < kWidth; first += 16) {
      load_matrices(right, start(b) + first + lane / 16 * 8 + lane % 8 + lane / 8 % 2 * b.gap);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        mma(Element{}, sums_[slab] + first / 2, left[slab], right);
        mma(Element{}, sums_[slab] + first / 2 + 4, left[slab], right + 2);
      }
    }
  }
#else
  __device__ void add_product(Operand a, Operand b) {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      float left[8][kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Octet<Element> octet = start(a)[half * a.gap + row(i)];
#pragma unroll
        for (int k = 0; k < 8; ++k) left[k][i] = to_float(octet.values[k]);
      }
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        const Octet<Element> right = start(b)[half * b.gap + column(j)];
#pragma unroll
        for (int k = 0; k < 8; ++k)
#pragma unroll
          for (int i = 0; i < kRows; ++i)
            (*this)(i, j) = fmaf(left[k][i], to_float(right.values[k]), (*this)(i, j));
      }
    }
  }
#endif
#endif

  float sums_[kSlabs][kWidth / 2];
};
