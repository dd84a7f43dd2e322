// The tile product: a warpgroup adds A (64 kSlabs x 16) times the transpose of B (kWidth x 16),
// to float32 sums in its registers. B is in shared memory, and so is A unless it is a Fragment.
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

// A matrix of depth 16 in dynamic shared memory: one Vec8 a row from Vec8 number `first`, and the
// rest of each row `gap` Vec8s later. A's rows may be spread out, as a patch of an image is: each
// eight start `pitch` Vec8s after the eight before, and each slab `slab_pitch` after the last.
struct Operand {
  int first;
  int gap;
  int pitch = 8;
  int slab_pitch = kSlabRows;
  bool swizzled = false;
};

// An operand may instead be swizzled: each row is a line of 8 Vec8s, which an asynchronous copy
// fills with one request rather than eight. `gap` is then 1, and Vec8 number n is stored at
// swizzle(n), so that the same Vec8s of neighboring rows are in different banks.
constexpr int kLineVec8s = 8;

__device__ inline int swizzle(int vec8) {
#if CUKERN_LEVEL
  const int start = shared_address(dynamic_shared()) / 16;  // wgmma goes by the address.
#else
  const int start = 0;
#endif
  return vec8 ^ ((start + vec8) >> 3 & 7);
}

// A matrix of depth 16 that is stored transposed: a swizzled line holds 64 of its rows at one
// depth. The depths' lines follow one another from Vec8 number `first`, and those of the next 64
// rows start `gap` Vec8s later.
struct Lines {
  int first;
  int gap;
};

// A thread's share of a 64 x 16 matrix, laid out as a tile's sums are, so that one product can feed
// the next: pairs[2 * h + i] holds the thread's columns 2 * h and 2 * h + 1 of its row i.
struct Fragment {
  uint32_t pairs[4];
};

// A tile of several slabs takes an array of them.
__device__ inline const Fragment& fragment_of(const Fragment& only, int) { return only; }
__device__ inline const Fragment& fragment_of(const Fragment* each, int slab) { return each[slab]; }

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

  __device__ void clear() {
#pragma unroll
    for (int i = 0; i < kRows * kColumns; ++i) (*this)(i / kColumns, i % kColumns) = 0;
  }

#if CUKERN_LEVEL == 90
  __device__ void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  __device__ void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

  // Waits until all but the latest kPending commits have read their operands. With none pending,
  // the sums are ready.
  template <int kPending = 0>
  __device__ void wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
    if constexpr (kPending == 0) hold_reads();
  }

  // Waits for the sums, while another tile's later commit runs on.
  __device__ void wait_before_other() { wait<1>(), hold_reads(); }

  // Without `keep`, the product replaces the sums.
  __device__ void multiply(Operand a, Operand b, bool keep) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab, a.first += a.slab_pitch)
      wgmma(Element{}, sums_[slab], describe(a), describe(b), keep);
  }

  // A template, so that a list in braces is always an Operand.
  template <class Left>
  __device__ void multiply(const Left& a, Operand b, bool keep) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab)
      wgmma(Element{}, sums_[slab], fragment_of(a, slab).pairs, describe(b), keep);
  }

  // Adds the product of two transposed operands.
  __device__ void add(Lines a, Lines b) {
    static_assert(kSlabs == 1);
    wgmma<1>(Element{}, sums_[0], describe_lines(a), describe_lines(b), true);
  }

  __device__ void add(const Fragment& a, Lines b) {
    static_assert(kSlabs == 1);
    wgmma<1>(Element{}, sums_[0], a.pairs, describe_lines(b), true);
  }

 private:
  // Keeps later reads of the sums below this point.
  __device__ void hold_reads() {
#pragma unroll
    for (int i = 0; i < kSlabs * kWidth / 2; ++i)
      asm volatile("" : "+f"(sums_[i / (kWidth / 2)][i % (kWidth / 2)])::"memory");
  }

  __device__ static uint64_t describe_lines(Lines lines) {
    return describe({lines.first, lines.gap, 8 * kLineVec8s, 0, true});
  }

  // Counted in Vec8s: the start, the step along the depth, and the step to the next 8 rows.
  __device__ static uint64_t describe(Operand matrix) {
    return shared_address(dynamic_shared()) / 16 + matrix.first + (matrix.gap << 16) |
           uint64_t(matrix.pitch) << 32 | uint64_t(matrix.swizzled) << 62;
  }
#else
  __device__ void begin() {}
  __device__ void commit() {}
  template <int kPending = 0>
  __device__ void wait() {}
  __device__ void wait_before_other() {}

  template <class Left>
  __device__ void multiply(const Left& a, Operand b, bool keep) {
    if (!keep) clear();
    add_product(a, b);
  }

  __device__ void multiply(Operand a, Operand b, bool keep) { multiply<Operand>(a, b, keep); }

  __device__ void add(Lines a, Lines b) { add_product(a, b); }
  __device__ void add(const Fragment& a, Lines b) { add_product(a, b); }

 private:
  __device__ static const Element* element(Lines matrix, int row, int depth) {
    const int vec8 = matrix.first + row / 64 * matrix.gap + depth * kLineVec8s + row % 64 / 8;
    return ((const Vec8<Element>*)dynamic_shared())[swizzle(vec8)].values + row % 8;
  }

  __device__ static const Vec8<Element>* vec8(Operand matrix, int row, int half) {
    const int eight = matrix.first + half * matrix.gap + row / kSlabRows * matrix.slab_pitch +
                      row % kSlabRows / 8 * matrix.pitch;
    return (const Vec8<Element>*)dynamic_shared() +
           (matrix.swizzled ? swizzle(eight + row % 8 * kLineVec8s) : eight + row % 8);
  }

#if CUKERN_LEVEL == 80
  __device__ static void fetch(Operand a, int slab, uint32_t (&pairs)[4]) {
    const int lane = lane_index(), first_row = row(0) - lane / 4;
    a.first += slab * a.slab_pitch;
    load_matrices(pairs, vec8(a, first_row + lane % 16, lane / 16));
  }

  template <class Left>
  __device__ static void fetch(const Left& a, int slab, uint32_t (&pairs)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[i] = fragment_of(a, slab).pairs[i];
  }

  __device__ static void fetch(Lines a, int, uint32_t (&pairs)[4]) {
    const int lane = lane_index();
    load_transposed(pairs, element(a, row(0) - lane / 4 + (lane & 8), lane / 16 * 8 + lane % 8));
  }

  // B's 16 rows from `first` on.
  __device__ static void fetch_right(Operand b, int first, uint32_t (&pairs)[4]) {
    const int lane = lane_index();
    load_matrices(pairs, vec8(b, lane / 16 * 8 + lane % 8, lane / 8 % 2) + first / 8 * b.pitch);
  }

  __device__ static void fetch_right(Lines b, int first, uint32_t (&pairs)[4]) {
    load_transposed(pairs, element(b, first + lane_index() / 16 * 8, lane_index() % 16));
  }

  template <class Left, class Right>
  __device__ void add_product(const Left& a, Right b) {
    uint32_t left[kSlabs][4], right[4];
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) fetch(a, slab, left[slab]);
#pragma unroll
    for (int first = 0; first < kWidth; first += 16) {
      fetch_right(b, first, right);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        mma(Element{}, sums_[slab] + first / 2, left[slab], right);
        mma(Element{}, sums_[slab] + first / 2 + 4, left[slab], right + 2);
      }
    }
  }
#else
  __device__ static Vec8<Element> gather(Lines matrix, int row, int half) {
    Vec8<Element> gathered;
#pragma unroll
    for (int k = 0; k < 8; ++k) gathered.values[k] = *element(matrix, row, 8 * half + k);
    return gathered;
  }

  __device__ static Vec8<Element> fetch_right(Lines b, int j, int half) {
    return gather(b, column(j), half);
  }

  __device__ static Vec8<Element> fetch_right(Operand b, int j, int half) {
    return vec8(b, column(j % 2), half)[j / 2 * b.pitch];
  }

  __device__ static Vec8<Element> fetch(Lines a, int i, int half) {
    return gather(a, row(i), half);
  }

  __device__ static Vec8<Element> fetch(Operand a, int i, int half) {
    return *vec8(a, row(i), half);
  }

  template <class Left>
  __device__ static Vec8<Element> fetch(const Left& a, int i, int half) {
    const uint32_t* pairs = fragment_of(a, i / 2).pairs + i % 2;
    Vec8<Element> gathered;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const uint32_t pair =
          __shfl_sync(kWholeWarp, half ? pairs[2] : pairs[0], lane_index() / 4 * 4 + k);
      gathered.values[2 * k] = {uint16_t(pair)},
                          gathered.values[2 * k + 1] = {uint16_t(pair >> 16)};
    }
    return gathered;
  }

  // One copy serves all of a kernel's steps, or it would take minutes to compile.
  template <class Left, class Right>
  __device__ __noinline__ void add_product(const Left& a, Right b) {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      float left[8][kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Vec8<Element> part = fetch(a, i, half);
#pragma unroll
        for (int k = 0; k < 8; ++k) left[k][i] = to_float(part.values[k]);
      }
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        const Vec8<Element> right = fetch_right(b, j, half);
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
