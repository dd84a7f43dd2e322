// Packs the float32 gradient of a convolution's outputs for weight_gradient.cu. Its K is the
// outputs, in the order of the map. There is a panel for each atom of 64 outputs, each group and
// each tile of `width` filters.
#include "common/pack_panels.cuh"
#include "sparse/conv/gradient.cuh"

__global__ void pack_gradients(const float* dy, const int* rows, float* packed, int map_tiles,
                               Gradient shape, int width) {
  const int tiles = ceil_div(shape.filters, width);
  const auto read = [&](int64_t panel, int place, int, int k_chunk) {
    Unravel index{panel};
    const int filter = index.next(tiles) * width + place, group = index.next(shape.groups);
    const int first = index.next(kMapTileAtoms) * kAtomM + 8 * k_chunk;
    const int* outputs = rows + MapLayout{shape.taps}.outputs(index.rest) + first;
    KChunk<float> values;
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const int64_t row = outputs[k];
      const bool exists = row != kNowhere && filter < shape.filters;
      values[k] = exists ? dy[(row * shape.groups + group) * shape.filters + filter] : 0;
    }
    return values;
  };
  pack_panels<float>(int64_t(map_tiles) * kMapTileAtoms * shape.groups * tiles,
                     {width, 1, kAtomM / 8}, read, (uint16_t*)packed);
}
