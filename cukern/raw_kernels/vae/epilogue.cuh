// The epilogue of a VAE's convolution. It adds the bias and the skip connection, and takes the
// next GroupNorm's sums while the result is still in registers.
#pragma once
#include "common/output_tile.cuh"
#include "functional/conv/windows.cuh"
#include "vae/moments.cuh"

template <class Real, int kAtomsM, int kTileN>
struct Epilogue {
  using Output = OutputTile<Real, kAtomsM, kTileN>;
  using Accumulators = typename Output::Accumulators;
  static constexpr int kWarps = kConsumers * kWarpgroupSize / kWarpSize;

  const float* bias;
  const Real* skip;  // Or null.
  float* sums;       // Or null.
  MomentsLayout layout;

  // Prefetches the skip connection. The four lanes that share a row take a cache line each.
  __device__ void prepare(const Output& output_tile) const {
    const int channel = threadIdx.x % 4 * (128 / sizeof(Real));
    if (!skip || channel >= min(kTileN, output_tile.channels)) return;
#pragma unroll
    for (int i = 0; i < Accumulators::kRows; ++i)
      if (output_tile.offsets[i] != kNowhere)
        prefetch(skip + output_tile.offsets[i] + output_tile.first_channel + channel);
  }

  __device__ void finish(Accumulators& acc, const Output& output_tile, uint32_t window) const {
    output_tile.add_to_channels(acc, bias);
    if (skip) output_tile.add(acc, skip);
    if (!sums) return;
    if constexpr (!kIsFloat32<Real>) clear_outside(acc, output_tile);
    const uint32_t part = window * kWarps + threadIdx.x / kWarpSize, parts = layout.parts;
    const int64_t own = layout.first(part / parts, 0) + part % parts;
    if (layout.bundle_channels == 4)
      measure<4>(acc, output_tile, own);
    else
      measure<1>(acc, output_tile, own);
  }

  // Zeroes the rows that lie outside the image, so that they add nothing to the moments.
  __device__ static void clear_outside(Accumulators& acc, const Output& output_tile) {
    int64_t any = 0;
#pragma unroll
    for (int i = 0; i < Accumulators::kRows; ++i) any |= output_tile.offsets[i];
    if (!__ballot_sync(kWholeWarp, any < 0)) return;
#pragma unroll
    for (int item = 0; item < Accumulators::kRows * Accumulators::kColumns; ++item)
      if (output_tile.offsets[item % Accumulators::kRows] == kNowhere)
        acc(item % Accumulators::kRows, item / Accumulators::kRows) = 0;
  }

  // Stores the warp's moments. Eight lanes hold the same columns, so they reduce eight bundles at a
  // time, and each lane stores one.
  template <int kBundle>
  __device__ void measure(Accumulators& acc, const Output& output_tile, int64_t own) const {
    int pixels = 0;
#pragma unroll
    for (int i = 0; i < Accumulators::kRows * kIsFloat32<Real>; ++i)
      pixels += __popc(__ballot_sync(kWholeWarp, output_tile.offsets[i] != kNowhere)) / 4;
#pragma unroll
    for (int first = 0; first < Accumulators::kColumns; first += 8 * kBundle) {
      Moments found[8] = {};
      float pivot = 0, own_pivot = 0;
#pragma unroll
      for (int item = 0; item < 8 * kBundle * Accumulators::kRows; ++item) {
        const int i = item % Accumulators::kRows, k = item / Accumulators::kRows;
        if (first + k >= Accumulators::kColumns) continue;
        float value = acc(i, first + k);
        if constexpr (kIsFloat32<Real>) {
          // A warp's first row is inside the image if any is.
          if (i == 0 && k % kBundle == 0) pivot = __shfl_sync(kWholeWarp, value, threadIdx.x % 4);
          if (k / kBundle == lane_index() / 4) own_pivot = pivot;
          value = output_tile.offsets[i] == kNowhere ? 0 : value - pivot;
        }
        found[k / kBundle].sum += value, found[k / kBundle].squares += value * value;
      }
      reduce_scatter<4>(found), reduce_scatter<2>(found), reduce_scatter<1>(found);
      const int j = first + lane_index() / 4 * kBundle, channel = unshuffled(j, Output::kLength);
      if (j >= Accumulators::kColumns || channel >= output_tile.channels) continue;
      const int64_t at = own + layout.first(0, (output_tile.first_channel + channel) / kBundle);
      if constexpr (kIsFloat32<Real>)
        ((ShiftedMoments*)sums)[at] = {found[0], own_pivot, float(pixels * kBundle)};
      else
        ((Moments*)sums)[at] = found[0];
    }
  }

  // One step of a reduce-scatter. Two lanes each have 2 kHalf items. One ends with the sums of the
  // first half, and the other with those of the second.
  template <int kHalf>
  __device__ static void reduce_scatter(Moments* items) {
    const bool is_second = lane_index() & 4 * kHalf;
    const auto exchange = [&](float first, float second) {
      const float given = __shfl_xor_sync(kWholeWarp, is_second ? first : second, 4 * kHalf);
      return (is_second ? second : first) + given;
    };
#pragma unroll
    for (int i = 0; i < kHalf; ++i)
      items[i] = {exchange(items[i].sum, items[i + kHalf].sum),
                  exchange(items[i].squares, items[i + kHalf].squares)};
  }
};
