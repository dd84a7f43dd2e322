// The tile product: a warpgroup accumulates A (64 kAtomsM x 16) times the transpose of B (kTileN x
// 16) in float32 registers. B is in shared memory, and so is A unless it is a Fragment.
//
// It has three implementations (wgmma, mma.sync and the cpu device's) with the same layout of
// accumulators, so a kernel is written once:
//
//   tile.begin();
//   for (step ...) tile.multiply(a, b, step > 0);
//   tile.commit();
//   tile.wait();
#pragma once
#include "common/operand.cuh"
#include "common/reduce.cuh"
#include "common/scale.cuh"
#if CUKERN_LEVEL == 90
#include "common/wgmma.cuh"
#endif
#if CUKERN_LEVEL
#include "common/mma.cuh"
#else
#include "host/mma.cuh"
#endif

// The error of one multiply() is at most this times the magnitude of the old accumulator plus those
// of its 16 products, if no operand is subnormal. Tensor cores align the addends to the largest and
// truncate them. In units of 2^-23: Hopper keeps two guard bits, so it loses 16 / 4, and 1 more
// when it truncates the sum. Ampere and Turing add 8 products at a time with one guard bit, so they
// lose 2 (8 / 2 + 1).
constexpr float kStepError = CUKERN_LEVEL == 90 ? 0x1p-20f : 0x1p-19f;

// Whether a product is still running when multiply() returns. A consumer then releases each stage
// one K tile late, so that the tensor cores always have work queued. Otherwise it releases it at
// once, or with two stages no load would overlap a product. The cpu device follows Hopper.
constexpr bool kAsynchronousProducts = CUKERN_LEVEL == 90 || CUKERN_LEVEL == 0;

// This thread's warpgroup, in a form that the compiler knows to be the same across a warp.
__device__ inline int warpgroup_index() {
  return __shfl_sync(kWholeWarp, int(threadIdx.x / kWarpgroupSize), 0);
}

// Whether any of the threads that issue a product together says yes. All of them must call it.
__device__ inline bool any_in_product(bool vote) {
#if CUKERN_LEVEL == 90
  int any;
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %1, 0; bar.red.or.pred p, %2, 128, p; selp.b32 %0, 1, 0, p; }"
      : "=r"(any)
      : "r"(int(vote)), "r"(1 + threadIdx.x / kWarpgroupSize));
  // The shuffle tells ptxas that the answer is the same across a warp.
  return __shfl_sync(kWholeWarp, any, 0);
#else
  return __ballot_sync(kWholeWarp, vote);
#endif
}

// Makes a block's first two warpgroups issue their products in turn. One then splits its operands
// while the other multiplies. Both must call start() once, and take as many turns. Unlike PingPong,
// this uses named barriers, which need no registers.
struct Turns {
  __device__ static void start() {
    if (warpgroup_index() == 1) pass();
  }

  __device__ static void wait() {
#if CUKERN_LEVEL == 90
    asm volatile("bar.sync %0, 256;" ::"r"(3 + threadIdx.x / kWarpgroupSize) : "memory");
#endif
  }

  __device__ static void pass() {
#if CUKERN_LEVEL == 90
    asm volatile("bar.arrive %0, 256;" ::"r"(4 - threadIdx.x / kWarpgroupSize) : "memory");
#endif
  }
};

template <class Element, int kAtomsM, int kTileN>
class Tile {
 public:
  // A thread holds kRows x kColumns accumulators. A row is spread over a quad of four lanes.
  static constexpr int kRows = 2 * kAtomsM;
  static constexpr int kColumns = kTileN / 4;

  __device__ static int row(int i, uint32_t thread = threadIdx.x) {
    return i / 2 * kAtomM + first_warp_row(thread) + i % 2 * 8 + int(thread % kWarpSize) / 4;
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
  template <class Registers>
  __device__ void multiply(const Registers& a, Operand b, bool accumulate) {
    static_assert(kAtomsM == 1);
    wgmma(Element{}, acc_[0], a.pairs, describe(b), accumulate);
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
    add_step<Element>(acc_, a, b);
  }

  __device__ void multiply(Operand a, Operand b, bool accumulate) {
    multiply<Operand>(a, b, accumulate);
  }

  __device__ void add(Lines a, Lines b) { add_step<Element>(acc_, a, b); }
  __device__ void add(const Fragment& a, Lines b) { add_step<Element>(acc_, a, b); }

 private:
#endif

  float acc_[kAtomsM][kTileN / 2];
};
