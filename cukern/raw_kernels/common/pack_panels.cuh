// Packs matrices into Panels.
#pragma once
#include "common/line_splitter.cuh"

// The whole grid calls this. read(panel, row, tap, K chunk) gives a KChunk, which is stored as it
// is.
template <class Real, class Read>
__device__ inline void copy_panels(int64_t panels, Panel<false> layout, Read read,
                                   uint16_t* packed) {
  const int64_t half = layout.chunk_size() / 2;
  for (const int64_t item : grid_stride(panels * layout.k_chunks * half)) {
    Unravel index{item};
    const int tap = index.next(layout.taps), row = index.next(layout.width);
    auto* to =
        (Vec8<MmaType<Real>>*)packed + 2 * index.rest * half + int64_t(tap) * layout.width + row;
    const int k_chunk = index.next(layout.k_chunks);
    read(index.rest, row, tap, k_chunk).store(to, to + half);
  }
}

// The same as copy_panels(), but float32 is split. The panels start at Vec8 number `first`.
template <class Real, class Read>
__device__ inline void pack_panels(int64_t panels, Panel<kIsFloat32<Real>> layout, Read read,
                                   uint16_t* packed, int64_t first = 0) {
  if constexpr (kIsFloat32<Real>) {
    for (int64_t item = blockIdx.x; item < panels * layout.lines(); item += gridDim.x) {
      Unravel index{item};
      LineSplitter splitter(layout, index.next(layout.lines()) * kLineChunks);
      const int64_t panel = index.rest;
      splitter.run([&](int row, int tap, int k_chunk) { return read(panel, row, tap, k_chunk); },
                   (Vec8<Half>*)packed, first + panel * layout.size(),
                   first + (panels + panel) * layout.size());
    }
  } else {
    copy_panels<Real>(panels, layout, read, packed + 8 * first);
  }
}
