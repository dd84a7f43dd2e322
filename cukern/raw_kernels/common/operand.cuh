// Where the operands of a tile product lie: in shared memory, either way round, or in registers.
#pragma once
#include "common/numbers.cuh"

// The M and K of one MMA atom, as in wgmma. One multiply() is a K step.
constexpr int kAtomM = 64;
constexpr int kAtomK = 16;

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
// start `gap` Vec8s later, which is a multiple of 8 lines.
struct Lines {
  int first;
  int gap;
};

// The number of the Vec8 that holds k = 8 * half to 8 * half + 7 of a row.
__device__ inline int vec8_of(Operand matrix, uint32_t row, int half) {
  const int eight = matrix.first + half * matrix.gap + int(row / kAtomM) * matrix.atom_pitch +
                    int(row % kAtomM / 8) * matrix.pitch;
  return matrix.swizzled ? swizzle(eight + int(row % 8) * kLineVec8s) : eight + int(row % 8);
}

// The number of the Vec8 that holds a row's value at k. The swizzle repeats every 8 lines, and
// writing it that way lets the steps of a product share their addresses.
__device__ inline int vec8_of(Lines matrix, uint32_t row, int k) {
  const int near = (matrix.first & 63) + k * kLineVec8s + row % 64 / 8;
  return (matrix.first & ~63) + int(row / 64) * matrix.gap + swizzle(near);
}

// The first of the 16 rows that this warp has in each atom.
__device__ inline int first_warp_row(uint32_t thread = threadIdx.x) {
  return thread % kWarpgroupSize / kWarpSize * 16;
}

// A thread's part of a 64 x 16 operand A in registers. It has the layout of the accumulators, so
// that one product can feed the next: pairs[2 * h + i] holds the thread's columns 2 * h and 2 * h +
// 1 of its row i.
struct Fragment {
  uint32_t pairs[4];
};
