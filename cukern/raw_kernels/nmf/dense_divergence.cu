// Each block's part of the divergence of one member's own * other^T from a dense matrix, in
// float64. With no matrix, it is the divergence from zeros.
#include "linalg/products/dense_mainloop.cuh"
#include "nmf/divergence.cuh"

constexpr int kRows = 2;

template <class Element, int kLanes>
__global__ void __launch_bounds__(kWalkThreads)
    dense_divergence(const Element* matrix, const double* own, const double* other, double* sums,
                     DenseProduct shape, double beta, double least_base) {
  using Walk = DenseWalk<double, kLanes, kRows>;
  using Row = typename Walk::Row;
  const auto strip = Strip<Element>::find(matrix, nullptr, shape, Walk::kBlockRows);
  const int64_t width = shape.width;
  const auto own_row = [&](int i) {
    return own + (strip.first_row + min(Walk::row(i), strip.rows - 1)) * width + strip.column;
  };
  Row mine[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) mine[i] = Row::read(own_row(i), shape.pitch);

  // Logarithms are slow, so a team's lanes each keep one value, and take theirs together.
  double sum = 0, xs[kRows], models[kRows];
  Walk::run(strip, other, shape, [&](int i, double x, const Row& theirs, int depth) {
    const double* other_row = other + depth * width + strip.column;
    const double model =
        mine[i].dot(theirs, Row::dot_elsewhere(own_row(i), other_row, shape.pitch, 0));
    const int turn = uint32_t(depth - strip.begin) % kLanes, lane = threadIdx.x % kLanes;
    if (lane == turn) xs[i] = matrix ? x : 0, models[i] = model;
    const bool is_last = turn == kLanes - 1 || depth == strip.end - 1;
    if (is_last && lane <= turn && Walk::row(i) < strip.rows)
      sum += divergence(xs[i], models[i], beta, least_base);
  });
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
