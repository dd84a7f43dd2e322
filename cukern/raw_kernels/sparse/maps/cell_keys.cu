// Computes one word of each cell's sort key: `bits` bits, from bit `done` on. The key concatenates
// the cell's coordinates within the Bounds, each in as many bits as it needs. Cells are taken in
// `order`, or as they come if that is null.
#include "common/numbers.cuh"
#include "sparse/maps/bounds.cuh"

__global__ void cell_keys(const int* cells, const int* bounds, const int* order, int* keys,
                          int count, int done, int bits) {
  for (const int64_t at : grid_stride(count)) {
    const auto cell = ((const Vector<int, 4>*)cells)[order ? order[at] : at];
    uint32_t key = 0;
#pragma unroll
    for (int axis = 3, shift = -done; axis >= 0; --axis) {
      const uint32_t least = bounds[2 * axis], greatest = ~bounds[2 * axis + 1];
      const uint32_t field = Bounds::rank(cell.values[axis]) - least;
      key |= shift <= -32 || shift >= 32 ? 0 : shift < 0 ? field >> -shift : field << shift;
      shift += 32 - __clz(greatest - least);
    }
    keys[at] = key & ((1u << bits) - 1);
  }
}
