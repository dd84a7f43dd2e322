// Packs matrices for the tensor cores, so that one bulk copy loads any range of K chunks.
//
// Packed Vec8s are laid out as [matrix][panel][K chunk][2][tap][row of the panel], and padded with
// zeros. Only a convolution's weight has more than one tap.
#pragma once
#include "common/output_tile.cuh"

// The strides and sizes of the source, and the shape of the packed result.
struct Packing {
  int64_t matrices;
  int64_t row_stride;
  int64_t tap_stride;
  int64_t k_stride;
  int rows;
  int taps;
  int k_size;
  int width;  // Rows in a panel.
  int panels;
  int k_chunks;
  int vector_length;
};

// The whole grid calls this. A thread packs one K chunk of one row at a time.
template <class Real>
__device__ inline void pack_panels(const Real* source, const Packing& packing, uint16_t* packed) {
  const int64_t matrix_size = int64_t(packing.rows) * packing.taps * packing.k_size;
  const bool whole = packing.k_stride == 1 && packing.k_size % kFullVector<Real> == 0;
  const int64_t count = packing.matrices * packing.panels * packing.k_chunks * packing.taps;
  for (const int64_t item : grid_stride(count * packing.width)) {
    Unravel index{item};
    const int place = index.next(packing.width), tap = index.next(packing.taps);
    const int64_t k = int64_t(index.next(packing.k_chunks)) * kChunkK<Real>;
    const int64_t row = int64_t(index.next(packing.panels)) * packing.width +
                        source_row(place, packing.vector_length);
    const Real* first = source + index.rest * matrix_size + row * packing.row_stride +
                        tap * packing.tap_stride + k * packing.k_stride;
    const int left = row < packing.rows ? packing.k_size - k : 0;
    const auto k_chunk = whole ? KChunk<Real>::template read<true>(first, 1, left)
                               : KChunk<Real>::template read<false>(first, packing.k_stride, left);
    const int64_t half = int64_t(packing.taps) * packing.width;
    auto* to = (Vec8<MmaType<Real>>*)packed + 2 * item - (int64_t(tap) * packing.width + place);
    k_chunk.store(to, to + half);
  }
}
