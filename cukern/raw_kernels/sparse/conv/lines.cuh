// How a sparse convolution's operands lie in a slot of shared memory: a line of 128 bytes for each
// gathered row, then the weights for those channels. A step is 16 channels, so a line has four
// steps, or two in float32.
//
// A packed weight is [group][panel][tap][step][Vec8 of the step][filter of the panel]. In float32
// a step has four Vec8s: two of high parts, then two of low parts.
#pragma once
#include "common/barrier.cuh"
#include "common/output_tile.cuh"

template <class Real>
constexpr int kStepVec8s = kStepDepth / kFullVector<Real>;

template <class Real>
constexpr int kLineSteps = kLineVec8s / kStepVec8s<Real>;

// Which of its step's channels a column of the product stands for. A thread splits float32 values
// itself, and this lets it read the four that it has of a row at once.
template <class Real>
__device__ inline int channel_of(int column) {
  return kIsSplit<Real> ? column % 8 / 2 * 4 + column / 8 * 2 + column % 2 : column;
}

// Where a row's 16 bytes number `vec8` are, among the lines that start at Vec8 number `slot`.
// Either way, the rows that are read together are in different banks.
template <class Real>
__device__ inline int place_in_lines(int slot, int row, int vec8) {
  const int line = row * kLineVec8s;
  return slot + (kIsSplit<Real> ? line + (vec8 ^ row % 2 * 4) : swizzle(line + vec8));
}

// Adds the product of a slot's lines from `first_row` on, `steps` deep, and its weights. For 16-bit
// types it is left running.
template <class Real, int kSlabs, int kWidth>
__device__ inline void multiply_lines(Tile<Part<Real>, kSlabs, kWidth>& sums, int slot,
                                      int first_row, int weights, int steps) {
  const auto filters = [&](int pair) { return Operand{weights + 2 * pair * kWidth, kWidth}; };
  if constexpr (kIsSplit<Real>) {
    Fragment high[kLineSteps<Real>][kSlabs], low[kLineSteps<Real>][kSlabs];
    const auto multiply = [&](auto count) {
#pragma unroll
      for (int item = 0; item < count.kValue * 2 * kSlabs; ++item) {
        const int step = item / (2 * kSlabs), i = item % (2 * kSlabs);
        const int at =
            place_in_lines<Real>(slot, first_row + sums.row(i), 4 * step + lane_index() % 4);
        const auto four = ((const Vector<float, 4>*)dynamic_shared())[at];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const SplitPair pair = split_pair(four.values[2 * half], four.values[2 * half + 1]);
          high[step][i / 2].pairs[2 * half + i % 2] = pair.high;
          low[step][i / 2].pairs[2 * half + i % 2] = pair.low;
        }
      }
      sums.begin();
#pragma unroll
      for (int step = 0; step < count.kValue; ++step) {
        sums.multiply(low[step], filters(2 * step), true);
        sums.multiply(high[step], filters(2 * step + 1), true);
        sums.multiply(high[step], filters(2 * step), true);
      }
      sums.commit();
      sums.wait();
    };
    steps > 1 ? multiply(Constant<2>{}) : multiply(Constant<1>{});
  } else {
    const auto rows = [&](int step) {
      return Operand{slot + first_row * kLineVec8s + 2 * step, 1, 8 * kLineVec8s,
                     kSlabRows * kLineVec8s, true};
    };
    fence_shared_writes();  // For what copy_vec8() wrote.
    multiply_some_units<Real, kLineSteps<Real>>(sums, steps, rows, filters, true);
  }
}
