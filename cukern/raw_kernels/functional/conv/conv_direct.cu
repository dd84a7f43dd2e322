// conv2d, conv3d and linear by plain multiply-adds, for float64 and for groups with few channels.
//
// A thread computes kTileRows vertically adjacent pixels for a bundle of kFilters filters.
// Neighboring threads take neighboring columns or filters, whichever is contiguous in the output.
// With no vertical stride or dilation, a thread applies up to kMaxSlide rows of taps at once, so
// that most of its loads serve several outputs.
#include "common/vectors.cuh"
#include "functional/conv/geometry.cuh"

constexpr int kTileRows = 8;
constexpr int kMaxSlide = 5;

template <class Real, int kFilters>
struct ThreadTile {
  const Convolution& conv;
  const Real* image;  // At the frame, and at the group's first channel.
  const Vector<Real, kFilters>* weight;
  int bundles;  // The number of bundles in all matrices.
  int top, column;
  Promoted<Real> acc[kTileRows][kFilters];

  // Adds the products of `count` rows of taps, from row `first`.
  template <int kTaps = kMaxSlide>
  __device__ void add_rows(int first, int count) {
    if constexpr (kTaps > 1)
      if (count < kTaps) return add_rows<kTaps - 1>(first, count);
    constexpr int kInputs = kTileRows + kTaps - 1;
    int64_t rows[kInputs];
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      const int output = kTaps > 1 ? top + i : min(top + i, conv.height.outputs - 1);
      rows[i] = conv.height.source(output, first) * conv.height.input_stride;
    }
    const int64_t tap_row = int64_t(conv.width.taps) * conv.channels * bundles;
    const Vector<Real, kFilters>* taps = weight + first * tap_row;
    for (int tap = 0; tap < conv.width.taps; ++tap) {
      const int source = conv.width.source(column, tap);
      const Real* from = image + source * conv.width.input_stride;
#pragma unroll 1
      for (int channel = 0; channel < conv.channels; ++channel) {
        Promoted<Real> inputs[kInputs];
#pragma unroll
        for (int i = 0; i < kInputs; ++i)
          inputs[i] = promote(source >= 0 && rows[i] >= 0 ? from[rows[i]] : Real{});
#pragma unroll
        for (int t = 0; t < kTaps; ++t) add_tap(inputs + t, taps[t * tap_row]);
        from += conv.input.channel, taps += bundles;
      }
    }
  }

  __device__ void add_tap(const Promoted<Real>* inputs, Vector<Real, kFilters> tap) {
#pragma unroll
    for (int i = 0; i < kTileRows * kFilters; ++i)
      acc[i / kFilters][i % kFilters] += inputs[i / kFilters] * promote(tap.values[i % kFilters]);
  }
};

// The weight comes from reorder_weight.cu.
template <class Real, int kFilters, int kAxes>
__global__ void conv_direct(const Real* x, const Real* weight, const Real* bias, Real* y,
                            Convolution conv) {
  if constexpr (kAxes == 2) conv.assume_flat();
  const int per_group = ceil_div(conv.filters, kFilters), bundles = conv.groups * per_group;
  const int tiles_y = ceil_div(conv.height.outputs, kTileRows), columns = conv.width.outputs;
  const bool channels_last = conv.output.channel == 1;
  const int slide = conv.height.stride == 1 && conv.height.dilation == 1 ? kMaxSlide : 1;
  for (const int64_t item : grid_stride(conv.frames() * tiles_y * columns * bundles)) {
    Unravel index{item};
    const int inner = index.next(channels_last ? bundles : columns);
    const int middle = index.next(channels_last ? columns : tiles_y);
    const int outer = index.next(channels_last ? tiles_y : bundles);
    const int bundle = channels_last ? inner : outer, column = channels_last ? middle : inner;
    const int top = (channels_last ? outer : middle) * kTileRows;
    const int group = bundle / per_group, done = bundle % per_group * kFilters;

    ThreadTile<Real, kFilters> tile{conv, nullptr, nullptr, conv.depth.taps * bundles, top, column};
    for (int depth_tap = 0; depth_tap < conv.depth.taps; ++depth_tap) {
      const int64_t frame = conv.source_frame(index.rest, depth_tap);
      if (kAxes == 3 && frame == kNowhere) continue;
      tile.image = x + frame + group * conv.channels * conv.input.channel;
      tile.weight = (const Vector<Real, kFilters>*)weight + depth_tap * bundles + bundle;
      for (int first = 0; first < conv.height.taps; first += slide)
        tile.add_rows(first, min(slide, conv.height.taps - first));
    }

    const int filter = group * conv.filters + done, left = conv.filters - done;
    const auto shift =
        load_vector<kFilters, false>(bias ? bias + filter : bias, 1, bias ? left : 0);
    Real* to = y + conv.target(index.rest, top, column) + filter * conv.output.channel;
#pragma unroll
    for (int i = 0; i < kTileRows; ++i, to += columns * conv.output.pixel) {
      if (top + i == conv.height.outputs) break;
      const auto vec = round_vector<Real, kFilters>(
          [&](int k) { return tile.acc[i][k] + promote(shift.values[k]); });
      if (channels_last && conv.filters % kFilters == 0)
        store_vector<true>(to, 1, left, vec);
      else
        store_vector<false>(to, conv.output.channel, left, vec);
    }
  }
}
