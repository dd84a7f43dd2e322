// Nearest-neighbor upsampling of `rows` image rows. NCHW is treated as rows with one channel.
//
// A thread builds one vector of a widened row, and stores it in each copy of that row. The vector
// holds either some channels of one pixel, or kVector pixels of a single channel.
#include "common/numbers.cuh"

template <class Real, int kVector>
__global__ void upsample(const Real* x, Real* y, int64_t rows, int width, int channels,
                         int height_factor, int width_factor) {
  using Vec = Vector<Real, kVector>;
  const int parts = ceil_div(channels, kVector), pixels = channels == 1 ? kVector : 1;
  const int places = width * width_factor / pixels;
  const int64_t row_vectors = int64_t(places) * parts;
  for (const int64_t item : grid_stride(rows * row_vectors)) {
    Unravel index{item};
    const int part = parts > 1 ? index.next(parts) : 0, place = index.next(places);
    const Real* row = x + index.rest * width * channels;
    Vec vec;
    if (channels == 1) {
      int column = uint32_t(place * kVector) / width_factor;
      int copies = place * kVector - column * width_factor;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        vec.values[i] = row[column];
        if (++copies == width_factor) copies = 0, ++column;
      }
    } else {
      vec = ((const Vec*)row)[int64_t(place / width_factor) * parts + part];
    }
    Vec* to = (Vec*)y + item + index.rest * (height_factor - 1) * row_vectors;
#pragma unroll 1
    for (int copy = 0; copy < height_factor; ++copy, to += row_vectors) *to = vec;
  }
}
