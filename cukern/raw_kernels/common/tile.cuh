// The tile product: a warpgroup accumulates A (64 kAtomsM x 16) times the transpose of B (kTileN x
// 16) in float32 registers. B is in shared memory, and so is A unless it is a Fragment.
//
// It has three implementations (wgmma, mma.sync and plain multiply-adds) with the same layout of
// accumulators, so a kernel is written once:
//
//   tile.begin();
//   for (step ...) tile.multiply(a, b, step > 0);
//   tile.commit();
//   tile.wait();
#pragma once
#include "common/numbers.cuh"
#if CUKERN_LEVEL == 90
#include "common/wgmma.cuh"
#endif
#if CUKERN_LEVEL >= 80
#include "common/mma.cuh"
#endif

// The M and K of one MMA atom, as in wgmma. One multiply() is a K step.
constexpr int kAtomM = 64;
constexpr int kAtomK = 16;

// The error of one multiply() is at most this times the magnitude of the old accumulator plus those
// of its 16 products, if no operand is subnormal. Tensor cores align the addends to the largest and
// truncate them. In units of 2^-23: Hopper keeps two guard bits, so it loses 16 / 4, and 1 more
// when it truncates the sum; Ampere adds 8 products at a time with one guard bit, so it loses 2 (8
// / 2 + 1); multiply-adds lose 16 / 2.
constexpr float kStepError = CUKERN_LEVEL == 90 ? 0x1p-20f : 0x1p-19f;

// A K-major operand for one K step, in dynamic shared memory. Offsets count Vec8s. Consecutive
// Vec8s from `first` hold k = 0 to 7 of consecutive rows, and k = 8 to 15 lie `gap` later. The rows
// of A may be spread out, as in a patch of an image: groups of eight rows are `pitch` apart, and
// atoms `atom_pitch` apart.
struct Operand {
  int first;
  int gap;
  int pitch = 8;
  int atom_pitch = kAtomM;
  bool swizzled = false;
};

// An operand may instead have the 128-byte swizzle. Each row is then a line of 8 Vec8s, which an
// asynchronous copy fills with one request rather than eight. `gap` is 1, and Vec8 number n is
// stored at swizzle(n), so that the same Vec8 of neighboring rows falls in different banks.
constexpr int kLineVec8s = 8;

__device__ inline int swizzle(int vec8) {
#if CUKERN_LEVEL
  const int start = shared_address(dynamic_shared()) / 16;  // wgmma swizzles by address.
#else
  const int start = 0;
#endif
  return vec8 ^ ((start + vec8) >> 3 & 7);
}

// An MN-major (transposed) operand for one K step. A swizzled line holds 64 rows at one k. The
// lines for k = 0 to 15 follow one another from Vec8 number `first`, and those of the next 64 rows
// start `gap` Vec8s later.
struct Lines {
  int first;
  int gap;
};

// A thread's part of a 64 x 16 operand A in registers. It has the layout of the accumulators, so
// that one product can feed the next: pairs[2 * h + i] holds the thread's columns 2 * h and 2 * h +
// 1 of its row i.
struct Fragment {
  uint32_t pairs[4];
};

// A tile of several atoms takes an array of fragments.
__device__ inline const Fragment& fragment_of(const Fragment& only, int) { return only; }
__device__ inline const Fragment& fragment_of(const Fragment* each, int atom) { return each[atom]; }

template <class Element, int kAtomsM, int kTileN>
class Tile {
 public:
  // A thread holds kRows x kColumns accumulators. A row is spread over a quad of four lanes.
  static constexpr int kRows = 2 * kAtomsM;
  static constexpr int kColumns = kTileN / 4;

  __device__ static int row(int i) {
    return i / 2 * kAtomM + threadIdx.x % kWarpgroupSize / kWarpSize * 16 + i % 2 * 8 +
           lane_index() / 4;
  }
  __device__ static int column(int j, int quad_lane = threadIdx.x % 4) {
    return (j >> 1) * 8 + quad_lane * 2 + (j & 1);
  }
  __device__ float& operator()(int i, int j) { return acc_[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2]; }

  __device__ void clear() {
#pragma unroll
    for (int i = 0; i < kRows * kColumns; ++i) (*this)(i / kColumns, i % kColumns) = 0;
  }

#if CUKERN_LEVEL == 90
  __device__ void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  __device__ void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

  // Waits until all but the latest kPending commits have read their operands. With none pending,
  // the accumulators are ready.
  template <int kPending = 0>
  __device__ void wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
    if constexpr (kPending == 0) hold_reads();
  }

  // Waits for this tile's accumulators, while a later commit of another tile keeps running.
  __device__ void wait_before_other() { wait<1>(), hold_reads(); }

  // Without `accumulate`, the product overwrites the accumulators.
  __device__ void multiply(Operand a, Operand b, bool accumulate) {
#pragma unroll
    for (int atom = 0; atom < kAtomsM; ++atom, a.first += a.atom_pitch)
      wgmma(Element{}, acc_[atom], describe(a), describe(b), accumulate);
  }

  // A template, so that a list in braces is always an Operand.
  template <class Left>
  __device__ void multiply(const Left& a, Operand b, bool accumulate) {
#pragma unroll
    for (int atom = 0; atom < kAtomsM; ++atom)
      wgmma(Element{}, acc_[atom], fragment_of(a, atom).pairs, describe(b), accumulate);
  }

  // Adds the product of two transposed operands.
  __device__ void add(Lines a, Lines b) {
    static_assert(kAtomsM == 1);
    wgmma<1>(Element{}, acc_[0], describe_lines(a), describe_lines(b), true);
  }

  __device__ void add(const Fragment& a, Lines b) {
    static_assert(kAtomsM == 1);
    wgmma<1>(Element{}, acc_[0], a.pairs, describe_lines(b), true);
  }

 private:
  // Stops the compiler from moving reads of the accumulators above this point.
  __device__ void hold_reads() {
#pragma unroll
    for (int i = 0; i < kAtomsM * kTileN / 2; ++i)
      asm volatile("" : "+f"(acc_[i / (kTileN / 2)][i % (kTileN / 2)])::"memory");
  }

  __device__ static uint64_t describe_lines(Lines lines) {
    return describe({lines.first, lines.gap, 8 * kLineVec8s, 0, true});
  }

  // wgmma's matrix descriptor, in units of 16 bytes: the start address, the leading offset (along
  // K), the stride offset (to the next 8 rows) and the swizzle mode.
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
  __device__ void multiply(const Left& a, Operand b, bool accumulate) {
    if (!accumulate) clear();
    add_product(a, b);
  }

  __device__ void multiply(Operand a, Operand b, bool accumulate) {
    multiply<Operand>(a, b, accumulate);
  }

  __device__ void add(Lines a, Lines b) { add_product(a, b); }
  __device__ void add(const Fragment& a, Lines b) { add_product(a, b); }

 private:
  __device__ static const Element* element(Lines matrix, int row, int k) {
    const int vec8 = matrix.first + row / 64 * matrix.gap + k * kLineVec8s + row % 64 / 8;
    return ((const Vec8<Element>*)dynamic_shared())[swizzle(vec8)].values + row % 8;
  }

  __device__ static const Vec8<Element>* vec8(Operand matrix, int row, int half) {
    const int eight = matrix.first + half * matrix.gap + row / kAtomM * matrix.atom_pitch +
                      row % kAtomM / 8 * matrix.pitch;
    return (const Vec8<Element>*)dynamic_shared() +
           (matrix.swizzled ? swizzle(eight + row % 8 * kLineVec8s) : eight + row % 8);
  }

#if CUKERN_LEVEL == 80
  __device__ static void fetch(Operand a, int atom, uint32_t (&pairs)[4]) {
    const int lane = lane_index(), first_row = row(0) - lane / 4;
    a.first += atom * a.atom_pitch;
    load_matrices(pairs, vec8(a, first_row + lane % 16, lane / 16));
  }

  template <class Left>
  __device__ static void fetch(const Left& a, int atom, uint32_t (&pairs)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[i] = fragment_of(a, atom).pairs[i];
  }

  __device__ static void fetch(Lines a, int, uint32_t (&pairs)[4]) {
    const int lane = lane_index();
    load_transposed(pairs, element(a, row(0) - lane / 4 + (lane & 8), lane / 16 * 8 + lane % 8));
  }

  // Loads rows `first` to `first + 15` of B.
  __device__ static void fetch_right(Operand b, int first, uint32_t (&pairs)[4]) {
    const int lane = lane_index();
    load_matrices(pairs, vec8(b, lane / 16 * 8 + lane % 8, lane / 8 % 2) + first / 8 * b.pitch);
  }

  __device__ static void fetch_right(Lines b, int first, uint32_t (&pairs)[4]) {
    load_transposed(pairs, element(b, first + lane_index() / 16 * 8, lane_index() % 16));
  }

  template <class Left, class Right>
  __device__ void add_product(const Left& a, Right b) {
    uint32_t left[kAtomsM][4], right[4];
#pragma unroll
    for (int atom = 0; atom < kAtomsM; ++atom) fetch(a, atom, left[atom]);
#pragma unroll
    for (int first = 0; first < kTileN; first += 16) {
      fetch_right(b, first, right);
#pragma unroll
      for (int atom = 0; atom < kAtomsM; ++atom) {
        mma(Element{}, acc_[atom] + first / 2, left[atom], right);
        mma(Element{}, acc_[atom] + first / 2 + 4, left[atom], right + 2);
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

  // Not inlined, because a copy for each of a kernel's K steps would take minutes to compile.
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
        float column[kRows];  // Contiguous, so that a host compiler can vectorize the rows.
#pragma unroll
        for (int i = 0; i < kRows; ++i) column[i] = (*this)(i, j);
#pragma unroll
        for (int k = 0; k < 8; ++k)
#pragma unroll
          for (int i = 0; i < kRows; ++i)
            column[i] = fmaf(left[k][i], to_float(right.values[k]), column[i]);
#pragma unroll
        for (int i = 0; i < kRows; ++i) (*this)(i, j) = column[i];
      }
    }
  }
#endif
#endif

  float acc_[kAtomsM][kTileN / 2];
};
