// Wan 2.2's shortcut around a level, which has no weights, plus an addend if there is one. It also
// copies a clip's first frame past a convolution that changes the frame rate.
//
// A cell is frames x side x side pixels of the larger tensor, and one pixel of the smaller. Number
// a cell's values as ((channel frames + dt) side + dy) side + dx. Then each channel of the smaller
// tensor stands for `share` consecutive values: it is their mean, or they are its copies.
//
// A warp makes one pixel, and a lane one vector at a time.
#include "common/vectors.cuh"

struct Shortcut {
  int images;
  int height;  // The result's.
  int width;
  int channels;
  int filters;  // The result's channels.
  int frames;
  int side;
  int share;
  bool grows;
};

// A result that shrinks reads the `earlier` frame too, which is zeros if null. One that grows is
// frame `dt` of its cells.
template <class Real>
__global__ void shortcut(const Real* x, const Real* earlier, const Real* addend, Real* y, int dt,
                         Shortcut shape) {
  const int pitch = ceil_div(shape.channels, 16) * 16, padded = ceil_div(shape.filters, 16) * 16;
  // `frames` and `side` are 1 or 2.
  const int side_bits = shape.side - 1, frame_bits = shape.frames - 1;
  for (const int64_t pixel :
       grid_stride<kWarpSize>(int64_t(shape.images) * shape.height * shape.width)) {
    Unravel index{pixel};
    const int column = index.next(shape.width);
    const int64_t row = index.rest;  // Of the whole batch.
    const int64_t cell =
        shape.grows ? (row >> side_bits) * (shape.width >> side_bits) + (column >> side_bits)
                    : (row * shape.width << 2 * side_bits) + (column << side_bits);
    const auto copy_of = [&](uint32_t filter) {
      const uint32_t plane = (filter << frame_bits) + dt, dy = row & side_bits,
                     dx = column & side_bits;
      return promote(
          x[cell * pitch + (((plane << side_bits) + dy << side_bits) + dx) / shape.share]);
    };
    const auto mean_of = [&](int filter) {
      float sum = 0;
      for (int value = filter * shape.share; value < (filter + 1) * shape.share; ++value) {
        const int dx = value & side_bits, dy = value >> side_bits & side_bits,
                  plane = value >> 2 * side_bits;
        const Real* frame = (plane & frame_bits) == frame_bits ? x : earlier;
        if (frame)
          sum += promote(frame[(cell + dy * 2 * shape.width + dx) * pitch + (plane >> frame_bits)]);
      }
      return sum / shape.share;
    };

    constexpr int kLength = kFullVector<Real>;
    for (int first = kLength * lane_index(); first < padded; first += kLength * kWarpSize) {
      const int64_t at = pixel * padded + first;
      const auto added =
          addend ? load_vector<kLength, true>(addend + at, 1, kLength) : Vector<Real, kLength>{};
      const auto sums = round_vector<Real, kLength>([&](int k) {
        if (first + k >= shape.filters) return 0.f;
        return promote(added.values[k]) + (shape.grows ? copy_of(first + k) : mean_of(first + k));
      });
      store_vector<true>(y + at, 1, kLength, sums);
    }
  }
}
