// Matrices packed for the tensor cores, so that a bulk copy brings in any range of units.
//
// Packed Vec8s are laid out as [matrix][panel][unit][2][tap][row of the panel], and padded with
// zeros. Only a convolution's weight has more than one tap.
#pragma once
#include "common/output_tile.cuh"

// Where the values are, in steps between neighbors, and how they are to be packed.
struct Packing {
  int64_t matrices;
  int64_t row_step;
  int64_t tap_step;
  int64_t depth_step;
  int rows;
  int taps;
  int depth;
  int width;  // Rows in a panel.
  int panels;
  int units;
  int run;
};

// The whole grid calls this. A thread packs one unit of one row at a time.
template <class Real>
__device__ inline void pack_panels(const Real* source, const Packing& packing, uint16_t* packed) {
  const int64_t matrix_size = int64_t(packing.rows) * packing.taps * packing.depth;
  const bool whole = packing.depth_step == 1 && packing.depth % kFullVector<Real> == 0;
  const int64_t count = packing.matrices * packing.panels * packing.units * packing.taps;
  for (const int64_t item : grid_stride(count * packing.width)) {
    Digits digits{item};
    const int place = digits.next(packing.width), tap = digits.next(packing.taps);
    const int64_t deep = int64_t(digits.next(packing.units)) * kUnitDepth<Real>;
    const int64_t row =
        int64_t(digits.next(packing.panels)) * packing.width + source_row(place, packing.run);
    const Real* first = source + digits.rest * matrix_size + row * packing.row_step +
                        tap * packing.tap_step + deep * packing.depth_step;
    const int left = row < packing.rows ? packing.depth - deep : 0;
    const auto unit = whole ? Unit<Real>::template read<true>(first, 1, left)
                            : Unit<Real>::template read<false>(first, packing.depth_step, left);
    const int64_t half = int64_t(packing.taps) * packing.width;
    auto* to = (Vec8<Part<Real>>*)packed + 2 * item - (int64_t(tap) * packing.width + place);
    unit.store(to, to + half);
  }
}
