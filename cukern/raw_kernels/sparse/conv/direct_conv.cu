// A sparse convolution by plain multiply-adds, for float64 and for small groups.
//
// A thread owns four outputs of a band, for kLength filters. If kDepthwise those belong to as many
// groups of one channel, and otherwise to one group. Neighboring threads take neighboring filters.
#include "common/vectors.cuh"
#include "sparse/maps/tiled_map.cuh"

template <class Real, int kLength, bool kDepthwise>
struct Strip {
  Promoted<Real> sums[4][kLength];

  // Adds one channel of one tap.
  __device__ void add(const Real* x, int64_t pitch, FourRows rows, Vector<Real, kLength> weights) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      constexpr int kRead = kDepthwise ? kLength : 1;
      const int row = rows.values[i];
      const auto run = read_run<kRead, true>(x + max(row, 0) * pitch, 1, row != kNowhere);
#pragma unroll
      for (int k = 0; k < kLength; ++k)
        sums[i][k] += promote(run.values[k % kRead]) * promote(weights.values[k]);
    }
  }
};

template <class Real, int kLength, bool kDepthwise>
__global__ void direct_conv(const Real* x, const Real* weight, const Real* bias, const int* rows,
                            const int* masks, const int* turns, Real* y, Layer layer,
                            BandLayout layout) {
  const int per_group = ceil_div(layer.filters, kLength);
  const int bundles = kDepthwise ? layer.groups / kLength : layer.groups * per_group;
  const int64_t strips = layer.places / 4;
  for (const int64_t item : grid_stride(strips * bundles)) {
    Digits digits{item};
    const int bundle = digits.next(bundles), place = 4 * digits.next(kBandRows / 4);
    const int band = turns[digits.rest];
    const int group = kDepthwise ? bundle * kLength : bundle / per_group;
    const int done = kDepthwise ? 0 : bundle % per_group * kLength;

    Strip<Real, kLength, kDepthwise> strip{};
    for (int word = 0; word * kWordTaps < layout.taps; ++word)
      for (uint32_t left = masks[layout.mask(band, word, place)]; left; left &= left - 1) {
        const int tap = word * kWordTaps + __ffs(left) - 1;
        const auto inputs = *(const FourRows*)(rows + layout.rows(band, tap) + place);
        const auto* taps =
            (const Vector<Real, kLength>*)weight + int64_t(tap) * layer.channels * bundles + bundle;
        for (int channel = 0; channel < (kDepthwise ? 1 : layer.channels);
             ++channel, taps += bundles)
          strip.add(x + group * layer.channels + channel, layer.groups * layer.channels, inputs,
                    *taps);
      }

    const int filter = group * layer.filters + done;
    const int count = kDepthwise ? kLength : layer.filters - done;
    const auto shift =
        read_run<kLength, kDepthwise>(bias ? bias + filter : bias, 1, bias ? count : 0);
    const auto outputs = *(const FourRows*)(rows + layout.outputs(band) + place);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (outputs.values[i] == kNowhere) break;
      Real* to = y + int64_t(outputs.values[i]) * (layer.groups * layer.filters) + filter;
      const auto total = [&](int k) { return strip.sums[i][k] + promote(shift.values[k]); };
      write_run<kDepthwise>(to, 1, count, round_run<Real, kLength>(total));
    }
  }
}
