// conv2d and linear by plain multiply-adds, for float64 and for groups with few channels.
//
// A thread owns kStrip pixels of one column, for kFilters filters. Neighboring threads take
// whichever of columns and filters is contiguous in the output. With no vertical stride or dilation
// the strip slides under several rows of taps at once, so that most loads serve several outputs.
#include "common/vectors.cuh"
#include "functional/conv/geometry.cuh"

constexpr int kStrip = 8;
constexpr int kMaxSlide = 5;

template <class Real, int kFilters>
struct Strip {
  const Convolution& conv;
  const Real* image;  // At the group's first channel.
  const Vector<Real, kFilters>* weight;
  int bundles;  // Of kFilters filters, in all groups.
  int top, column;
  Promoted<Real> sums[kStrip][kFilters];

  // Adds the products of `count` rows of taps, from row `first`.
  template <int kTaps = kMaxSlide>
  __device__ void add_rows(int first, int count) {
    if constexpr (kTaps > 1)
      if (count < kTaps) return add_rows<kTaps - 1>(first, count);
    constexpr int kInputs = kStrip + kTaps - 1;
    int64_t rows[kInputs];
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      const int output = kTaps > 1 ? top + i : min(top + i, conv.down.outputs - 1);
      rows[i] = conv.down.source(output, first) * conv.down.step;
    }
    const int64_t tap_row = int64_t(conv.across.taps) * conv.channels * bundles;
    const Vector<Real, kFilters>* taps = weight + first * tap_row;
    for (int tap = 0; tap < conv.across.taps; ++tap) {
      const int source = conv.across.source(column, tap);
      const Real* from = image + source * conv.across.step;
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
    for (int i = 0; i < kStrip * kFilters; ++i)
      sums[i / kFilters][i % kFilters] += inputs[i / kFilters] * promote(tap.values[i % kFilters]);
  }
};

// The weight comes from reorder_weight.cu.
template <class Real, int kFilters>
__global__ void conv_direct(const Real* x, const Real* weight, const Real* bias, Real* y,
                            Convolution conv) {
  const int per_group = ceil_div(conv.filters, kFilters), bundles = conv.groups * per_group;
  const int strips = ceil_div(conv.down.outputs, kStrip), columns = conv.across.outputs;
  const bool filters_adjoin = conv.output.channel == 1;
  const int slide = conv.down.stride == 1 && conv.down.dilation == 1 ? kMaxSlide : 1;
  for (const int64_t item : grid_stride(conv.images * strips * columns * bundles)) {
    Digits digits{item};
    const int inner = digits.next(filters_adjoin ? bundles : columns);
    const int middle = digits.next(filters_adjoin ? columns : strips);
    const int outer = digits.next(filters_adjoin ? strips : bundles);
    const int bundle = filters_adjoin ? inner : outer, column = filters_adjoin ? middle : inner;
    const int top = (filters_adjoin ? outer : middle) * kStrip;
    const int group = bundle / per_group, done = bundle % per_group * kFilters;

    Strip<Real, kFilters> strip{
        conv,
        x + digits.rest * conv.input.image + group * conv.channels * conv.input.channel,
        (const Vector<Real, kFilters>*)weight + bundle,
        bundles,
        top,
        column};
    for (int first = 0; first < conv.down.taps; first += slide)
      strip.add_rows(first, min(slide, conv.down.taps - first));

    const int filter = group * conv.filters + done, left = conv.filters - done;
    const auto shift = read_run<kFilters, false>(bias ? bias + filter : bias, 1, bias ? left : 0);
    Real* to = y + conv.target(digits.rest, top, column) + filter * conv.output.channel;
#pragma unroll
    for (int i = 0; i < kStrip; ++i, to += columns * conv.output.pixel) {
      if (top + i == conv.down.outputs) break;
      const auto run = round_run<Real, kFilters>(
          [&](int k) { return strip.sums[i][k] + promote(shift.values[k]); });
      if (filters_adjoin && conv.filters % kFilters == 0)
        write_run<true>(to, 1, left, run);
      else
        write_run<false>(to, conv.output.channel, left, run);
    }
  }
}
