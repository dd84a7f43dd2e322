// Repeats each pixel of `rows` rows. NCHW counts as pixels of one channel.
//
// A thread builds one vector of a widened row, and stores it in each of that row's copies. The
// vector is either part of one pixel, or else kVector pixels of one channel.
#include "common/numbers.cuh"

template <class Real, int kVector>
__global__ void upsample(const Real* x, Real* y, int64_t rows, int width, int channels,
                         int down_factor, int across_factor) {
  using Run = Vector<Real, kVector>;
  const int parts = ceil_div(channels, kVector), pixels = channels == 1 ? kVector : 1;
  const int places = width * across_factor / pixels;
  const int64_t row_vectors = int64_t(places) * parts;
  for (const int64_t item : grid_stride(rows * row_vectors)) {
    Digits digits{item};
    const int part = parts > 1 ? digits.next(parts) : 0, place = digits.next(places);
    const Real* row = x + digits.rest * width * channels;
    Run run;
    if (channels == 1) {
      int column = uint32_t(place * kVector) / across_factor;
      int copies = place * kVector - column * across_factor;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        run.values[i] = row[column];
        if (++copies == across_factor) copies = 0, ++column;
      }
    } else {
      run = ((const Run*)row)[int64_t(place / across_factor) * parts + part];
    }
    Run* to = (Run*)y + item + digits.rest * (down_factor - 1) * row_vectors;
#pragma unroll 1
    for (int copy = 0; copy < down_factor; ++copy, to += row_vectors) *to = run;
  }
}
