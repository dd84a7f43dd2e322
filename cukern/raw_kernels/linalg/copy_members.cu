// Copies members of one stack into another. Each of the `count` moves is a pair: from, and to.
#include "common/base.cuh"

template <class Real>
__global__ void copy_members(const Real* source, Real* target, const int* moves, int count,
                             int64_t rows, int pitch, int source_width, int target_width) {
  for (const int64_t item : grid_stride(rows * count * pitch)) {
    Unravel index{item};
    const int component = index.next(pitch);
    const int* move = moves + 2 * index.next(count);
    target[index.rest * target_width + move[1] * pitch + component] =
        source[index.rest * source_width + move[0] * pitch + component];
  }
}
