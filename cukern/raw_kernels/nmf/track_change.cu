// Copies a factor over its previous version. Each block writes its sums of the squared changes and
// of the squared values.
#include "common/reduce.cuh"

template <class Real>
__global__ void track_change(const Real* factor, Real* previous, double* sums, int64_t size) {
  double moved = 0, squares = 0;
  for (const int64_t item : grid_stride(size)) {
    const Real value = factor[item], change = value - previous[item];
    moved += change * change, squares += value * value;
    previous[item] = value;
  }
  moved = reduce_block(moved, Sum{}), squares = reduce_block(squares, Sum{});
  if (threadIdx.x == 0) sums[2 * blockIdx.x] = moved, sums[2 * blockIdx.x + 1] = squares;
}
