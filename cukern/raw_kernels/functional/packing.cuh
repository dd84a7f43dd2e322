// Describes strided matrices that are to become panels, as [matrix][panel].
#pragma once
#include "common/output_tile.cuh"
#include "common/pack_panels.cuh"

// The strides and sizes of the source, and the shape of the packed result.
struct Packing {
  int64_t matrices;
  int64_t matrix_stride;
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

  __device__ int64_t count() const { return matrices * panels; }

  template <bool kScaled>
  __device__ Panel<kScaled> layout() const {
    return {width, taps, k_chunks};
  }

  // Returns what pack_panels() reads the source with.
  template <class Real>
  __device__ auto reader(const Real* source) const {
    return [this, source](int64_t panel, int place, int tap, int k_chunk) {
      Unravel index{panel};
      const int64_t row = int64_t(index.next(panels)) * width + source_row(place, vector_length);
      const int64_t k = int64_t(k_chunk) * kChunkK<Real>;
      const Real* first =
          source + index.rest * matrix_stride + row * row_stride + tap * tap_stride + k * k_stride;
      const int left = row < rows ? k_size - k : 0;
      return k_stride == 1 && k_size % kFullVector<Real> == 0
                 ? KChunk<Real>::template read<true>(first, 1, left)
                 : KChunk<Real>::template read<false>(first, k_stride, left);
    };
  }

  // The whole grid calls this. It packs from Vec8 number `first` on, and returns where it ends.
  template <class Real>
  __device__ int64_t pack(const Real* source, uint16_t* packed, int64_t first = 0) const {
    pack_panels<Real>(count(), layout<kIsFloat32<Real>>(), reader(source), packed, first);
    return first + layout<kIsFloat32<Real>>().packed_size(count());
  }
};
