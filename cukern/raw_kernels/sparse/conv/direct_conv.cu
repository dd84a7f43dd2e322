// A sparse convolution by plain multiply-adds, for float64 and for small groups.
//
// A thread computes four outputs of a map tile, for kLength filters. If kDepthwise, those filters
// belong to kLength groups of one channel each, and otherwise to one group. Neighboring threads
// take neighboring filters.
#include "common/activation.cuh"
#include "sparse/maps/tiled_map.cuh"

template <class Real, int kLength, bool kDepthwise>
struct ThreadTile {
  Promoted<Real> acc[4][kLength];

  // Adds one channel of one tap.
  __device__ void add(const Real* x, int64_t pitch, FourRows rows, Vector<Real, kLength> weights) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      constexpr int kRead = kDepthwise ? kLength : 1;
      const int row = rows.values[i];
      const auto vec = load_vector<kRead, true>(x + max(row, 0) * pitch, 1, row != kNowhere);
#pragma unroll
      for (int k = 0; k < kLength; ++k)
        acc[i][k] += promote(vec.values[k % kRead]) * promote(weights.values[k]);
    }
  }
};

template <class Real, class Wide, int kLength, bool kDepthwise>
__global__ void direct_conv(const Real* x, const Real* weight, const Real* bias, const Wide* affine,
                            int relu, const int* rows, const int* masks, const int* tile_order,
                            Real* y, int count, Layer layer, MapLayout layout) {
  const Activation<Wide> activation{affine, bool(relu)};
  const int per_group = ceil_div(layer.filters, kLength);
  const int bundles = kDepthwise ? layer.groups / kLength : layer.groups * per_group;
  const int64_t tiles = ceil_div(count, kMapTileRows) * (kMapTileRows / 4);
  for (const int64_t item : grid_stride(tiles * bundles)) {
    Unravel index{item};
    const int bundle = index.next(bundles), place = 4 * index.next(kMapTileRows / 4);
    const int map_tile = tile_order[index.rest];
    const int group = kDepthwise ? bundle * kLength : bundle / per_group;
    const int done = kDepthwise ? 0 : bundle % per_group * kLength;

    ThreadTile<Real, kLength, kDepthwise> tile{};
    for (int word = 0; word * kWordTaps < layout.taps; ++word)
      for (uint32_t left = masks[layout.mask(map_tile, word, place)]; left; left &= left - 1) {
        const int tap = word * kWordTaps + __ffs(left) - 1;
        const auto inputs = *(const FourRows*)(rows + layout.rows(map_tile, tap) + place);
        const auto* taps =
            (const Vector<Real, kLength>*)weight + int64_t(tap) * layer.channels * bundles + bundle;
        for (int channel = 0; channel < (kDepthwise ? 1 : layer.channels);
             ++channel, taps += bundles)
          tile.add(x + group * layer.channels + channel, layer.groups * layer.channels, inputs,
                   *taps);
      }

    const int filter = group * layer.filters + done;
    const int length = kDepthwise ? kLength : layer.filters - done;
    const auto shift =
        load_vector<kLength, kDepthwise>(bias ? bias + filter : bias, 1, bias ? length : 0);
    const auto outputs = *(const FourRows*)(rows + layout.outputs(map_tile) + place);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (outputs.values[i] == kNowhere) break;
      Real* to = y + int64_t(outputs.values[i]) * (layer.groups * layer.filters) + filter;
      const auto total = [&](int k) {
        return activation(tile.acc[i][k] + promote(shift.values[k]),
                          activation.of(filter + k, k < length));
      };
      store_vector<kDepthwise>(to, 1, length, round_vector<Real, kLength>(total));
    }
  }
}
