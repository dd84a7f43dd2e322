// Finishes a decoder's convolution: adds the bias and the skip, and measures the result for the
// next GroupNorm while it is still in registers.
#pragma once
#include "common/output_tile.cuh"
#include "functional/conv/windows.cuh"
#include "vae/moments.cuh"

template <class Real, int kSlabs, int kWidth>
struct Epilogue {
  using Place = OutputTile<Real, kSlabs, kWidth>;
  using Sums = typename Place::Sums;
  static constexpr int kWarps = kConsumers * kWarpgroupSize / kWarpSize;

  const float* bias;
  const Real* skip;  // Or null.
  Moments* moments;  // Or null.
  MomentsLayout layout;

  // The four lanes that share a row each ask for a line of its skip.
  __device__ void prepare(const Place& output_tile) const {
    const int channel = threadIdx.x % 4 * (128 / sizeof(Real));
    if (!skip || channel >= min(kWidth, output_tile.channels)) return;
#pragma unroll
    for (int i = 0; i < Sums::kRows; ++i)
      if (output_tile.offsets[i] != kNowhere)
        prefetch(skip + output_tile.offsets[i] + output_tile.first_channel + channel);
  }

  __device__ void finish(Sums& sums, const Place& output_tile, uint32_t window) const {
    output_tile.add_to_channels(sums, bias);
    if (skip) output_tile.add(sums, skip);
    if (!moments) return;
    clear_outside(sums, output_tile);
    const uint32_t part = window * kWarps + threadIdx.x / kWarpSize, parts = layout.parts;
    Moments* own = moments + layout.first(part / parts, 0) + part % parts;
    if (layout.bundle_channels == 4)
      measure<4>(sums, output_tile, own);
    else
      measure<1>(sums, output_tile, own);
  }

  __device__ static void clear_outside(Sums& sums, const Place& output_tile) {
    int64_t any = 0;
#pragma unroll
    for (int i = 0; i < Sums::kRows; ++i) any |= output_tile.offsets[i];
    if (!__ballot_sync(kWholeWarp, any < 0)) return;
#pragma unroll
    for (int item = 0; item < Sums::kRows * Sums::kColumns; ++item)
      if (output_tile.offsets[item % Sums::kRows] == kNowhere)
        sums(item % Sums::kRows, item / Sums::kRows) = 0;
  }

  // Eight lanes have the same columns. They add up eight bundles at a time, and each stores one.
  template <int kBundle>
  __device__ void measure(Sums& sums, const Place& output_tile, Moments* own) const {
#pragma unroll
    for (int first = 0; first < Sums::kColumns; first += 8 * kBundle) {
      Moments found[8] = {};
#pragma unroll
      for (int item = 0; item < 8 * kBundle * Sums::kRows; ++item) {
        const int k = item / Sums::kRows;
        if (first + k >= Sums::kColumns) continue;
        const float value = sums(item % Sums::kRows, first + k);
        found[k / kBundle].sum += value, found[k / kBundle].squares += value * value;
      }
      deal_sums<4>(found), deal_sums<2>(found), deal_sums<1>(found);
      const int j = first + lane_index() / 4 * kBundle, channel = unshuffled(j, Place::kLength);
      if (j < Sums::kColumns && channel < output_tile.channels)
        own[layout.first(0, (output_tile.first_channel + channel) / kBundle)] = found[0];
    }
  }

  // Two lanes each have 2 kHalf items. One is left with the sums of the first half, and the other
  // with those of the second.
  template <int kHalf>
  __device__ static void deal_sums(Moments* items) {
    const bool is_second = lane_index() & 4 * kHalf;
    const auto deal = [&](float first, float second) {
      const float given = __shfl_xor_sync(kWholeWarp, is_second ? first : second, 4 * kHalf);
      return (is_second ? second : first) + given;
    };
#pragma unroll
    for (int i = 0; i < kHalf; ++i)
      items[i] = {deal(items[i].sum, items[i + kHalf].sum),
                  deal(items[i].squares, items[i + kHalf].squares)};
  }
};
