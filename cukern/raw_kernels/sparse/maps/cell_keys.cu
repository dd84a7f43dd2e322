// Computes one word of each cell's sort key. The key concatenates the cell's coordinates within the
// bounding box, each in as many bits as it needs. Cells are taken in `order`, or as they come if
// that is null.
#include "common/numbers.cuh"

struct Field {
  int least;
  int shift;  // From the word's lowest bit to the field's.

  __device__ uint32_t of(int place) const {
    const uint32_t bits = uint32_t(place) - uint32_t(least);
    return shift <= -32 || shift >= 32 ? 0 : shift < 0 ? bits >> -shift : bits << shift;
  }
};

__global__ void cell_keys(const int* cells, const int* order, int* keys, int count, int bits,
                          Field batch, Field x, Field y, Field z) {
  for (const int64_t at : grid_stride(count)) {
    const auto cell = ((const Vector<int, 4>*)cells)[order ? order[at] : at];
    const auto [b, i, j, k] = cell.values;
    keys[at] = (batch.of(b) | x.of(i) | y.of(j) | z.of(k)) & ((1u << bits) - 1);
  }
}
