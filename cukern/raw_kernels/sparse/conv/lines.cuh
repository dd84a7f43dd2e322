// The layout of a sparse convolution's operands in one stage: a line of 128 bytes for each gathered
// row, then the weights for those channels. A K step is 16 channels, so a line has four steps, or
// two in float32.
//
// A packed weight is [group][panel][tap][K step][Vec8 of the step][filter of the panel]. In float32
// a step has four Vec8s: two of high parts, then two of low parts.
#pragma once
#include "common/barrier.cuh"
#include "common/output_tile.cuh"

template <class Real>
constexpr int kStepVec8s = kAtomK / kFullVector<Real>;

template <class Real>
constexpr int kLineSteps = kLineVec8s / kStepVec8s<Real>;

// The channel, within its K step, that a column of A holds. In float32 each thread splits its own
// values, and this permutation lets it load its four values of a row as one vector.
template <class Real>
__device__ inline int channel_of(int column) {
  return kIsFloat32<Real> ? column % 8 / 2 * 4 + column / 8 * 2 + column % 2 : column;
}

// The position of a row's Vec8 number `vec8`, in the lines that start at Vec8 number `base`. In
// both layouts, rows that are read together fall in different banks.
template <class Real>
__device__ inline int place_in_lines(int base, int row, int vec8) {
  const int line = row * kLineVec8s;
  return base + (kIsFloat32<Real> ? line + (vec8 ^ row % 2 * 4) : swizzle(line + vec8));
}

// Accumulates the product of a stage's lines, from `first_row` on, and its weights, over `steps` K
// steps. With 16-bit types it returns while the product is still running.
template <class Real, int kAtomsM, int kTileN>
__device__ inline void multiply_lines(Tile<MmaType<Real>, kAtomsM, kTileN>& acc, int base,
                                      int first_row, int weights, int steps) {
  const auto filters = [&](int pair) { return Operand{weights + 2 * pair * kTileN, kTileN}; };
  if constexpr (kIsFloat32<Real>) {
    Fragments<Real, kLineSteps<Real>, kAtomsM> rows;
    const auto parts = [&](int step, Part part) { return filters(2 * step + part); };
    const auto multiply = [&](auto count) {
#pragma unroll
      for (int item = 0; item < count.kValue * 2 * kAtomsM; ++item) {
        const int step = item / (2 * kAtomsM), i = item % (2 * kAtomsM);
        const int at =
            place_in_lines<Real>(base, first_row + acc.row(i), 4 * step + lane_index() % 4);
        const auto four = ((const Vector<float, 4>*)dynamic_shared())[at];
#pragma unroll
        for (int half = 0; half < 2; ++half)
          rows.set(step, i / 2, 2 * half + i % 2, four.values[2 * half], four.values[2 * half + 1]);
      }
      acc.begin();
#pragma unroll
      for (int step = 0; step < count.kValue; ++step)
        rows.template multiply<kSmallFirst>(acc, step, parts);
      acc.commit();
      acc.wait();
    };
    steps > 1 ? multiply(Constant<2>{}) : multiply(Constant<1>{});
  } else {
    const auto rows = [&](int step) {
      return Operand{base + first_row * kLineVec8s + 2 * step, 1, 8 * kLineVec8s,
                     kAtomM * kLineVec8s, true};
    };
    fence_shared_writes();  // For what copy_vec8() wrote.
    multiply_up_to<Real, kLineSteps<Real>>(acc, steps, rows, filters, true);
  }
}
