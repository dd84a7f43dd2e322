// The values of a float32 B that are too small for their scales, and would lose bits if split.
//
// They are rare in trained weights, but matter where they meet a far larger input, as when a
// filter's tail covers a hot pixel. So packing stores them whole, in a second array, and leaves
// zeros in the panel. Each k that has one then takes a rank-1 update in plain float32.
#pragma once
#include "common/tile.cuh"

// Describes those of one line of a panel. They lie in global memory as [k][tap][row], with the rows
// in the order of RowScales. Only the k that are marked have been written.
struct SmallValues {
  static constexpr int kTapSlots = 27;

  int64_t first;  // In Vec8s, from the start of the packed array.
  int pitch;      // Vec8s from one k to the next.
  // Where add_in_passes() needs its passes: a bit for each K chunk, and then one for the line.
  uint32_t gaps;
  uint32_t marks;                 // A bit for each k that has a small value.
  uint32_t tap_marks[kTapSlots];  // The same for each tap. If there are more, they share slots.

  __device__ bool has_gaps(int k_chunk = 4) const { return gaps >> k_chunk & 1; }

  // Adds the products at the `marked` k, with the rows of B from `first_row` on. value(i, k) is
  // that of A, unscaled, in a thread's row i.
  template <class Totals, class Value>
  __device__ void add_to(Totals& totals, const uint16_t* packed, uint32_t marked, int first_row,
                         Value value) const {
#pragma unroll 1
    for (; marked; marked &= marked - 1) {
      const uint32_t k = opaque(__ffs(marked) - 1);
      float left[Totals::kRows];
      bool is_used = false;
#pragma unroll
      for (int i = 0; i < Totals::kRows; ++i) left[i] = value(i, k), is_used |= left[i] != 0;
      if (!__ballot_sync(kWholeWarp, is_used)) continue;
      const auto* right = (const Vector<float, 4>*)packed + first + int64_t(k) * pitch +
                          (first_row / 4 + (opaque(threadIdx.x) & 3));
#pragma unroll
      for (int j = 0; j < Totals::kColumns; j += 4) {
        const Vector<float, 4> four = right[j];
#pragma unroll
        for (int item = 0; item < 4 * Totals::kRows; ++item) {
          float& total = totals(item / 4, j + item % 4);
          total = fmaf(left[item / 4], four.values[item % 4], total);
        }
      }
    }
  }
};

static_assert(sizeof(SmallValues) == 16 * kLineVec8s);
