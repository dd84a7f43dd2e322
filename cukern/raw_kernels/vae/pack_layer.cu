// Packs a convolution's OIHW or OIDHW weight into panels for fused_conv.cu, with a matrix for each
// of its last `depth_taps`. The last comes first, so that a frame early in a clip can leave out the
// rest. A side of 2 means upsampling, for which it sums the 3 x 3 taps into a 2 x 2 matrix for each
// phase before rounding them.
//
// It also converts the bias to float32.
#include "common/output_tile.cuh"
#include "common/pack_panels.cuh"

struct PackedLayer {
  int filters;
  int channels;
  int side;
  int depth;
  int depth_taps;
  int width;  // Filters in a panel.
  int panels;
  int k_chunks;
};

// The range of source taps, along one axis, that are summed into one packed tap.
struct Span {
  int first, end;

  __device__ Span(int side, int phase, int tap)
      : first(side != 2 ? tap : tap * (1 + phase)),
        end(side != 2 ? tap + 1
            : tap     ? 3
                      : 1 + phase) {}
};

template <class Source, class Real>
__global__ void __launch_bounds__(1024)
    pack_layer(const Source* weight, const Source* bias, uint16_t* packed, float* packed_bias,
               PackedLayer layer) {
  const int taps = layer.side * layer.side, source_side = layer.side == 2 ? 3 : layer.side;
  const int matrices = layer.side == 2 ? 4 : layer.depth_taps, padded = layer.panels * layer.width;
  for (const int64_t filter : grid_stride(padded))
    packed_bias[filter] = filter < layer.filters ? promote(bias[filter]) : 0;

  const auto read = [&](int64_t panel, int place, int tap, int k_chunk) {
    Unravel index{panel};
    const int first_channel = k_chunk * kChunkK<Real>;
    const int vector_length = min(layer.width / 4, kFullVector<Real>);
    const int64_t filter =
        index.next(layer.panels) * layer.width + source_row(place, vector_length);
    const Span rows(layer.side, index.rest / 2, tap / layer.side);
    const Span columns(layer.side, index.rest % 2, tap % layer.side);
    const int depth_tap = layer.side == 2 ? 0 : layer.depth - 1 - index.rest;
    const int channel_stride = layer.depth * source_side * source_side;

    float sums[kChunkK<Real>] = {};
    const int count = filter < layer.filters ? layer.channels - first_channel : 0;
    for (int row = rows.first; row < rows.end; ++row)
      for (int column = columns.first; column < columns.end; ++column) {
        const int64_t first = (filter * layer.channels + first_channel) * channel_stride +
                              (depth_tap * source_side + row) * source_side + column;
#pragma unroll
        for (int k = 0; k < kChunkK<Real>; ++k)
          if (k < count) sums[k] += promote(weight[first + k * channel_stride]);
      }
    constexpr int kHalf = kFullVector<Real>;
    return KChunk<Real>{{round_vector<Real, kHalf>([&](int k) { return sums[k]; }),
                         round_vector<Real, kHalf>([&](int k) { return sums[kHalf + k]; })}};
  };
  pack_panels<Real>(matrices * layer.panels, {layer.width, taps, layer.k_chunks}, read, packed);
}
