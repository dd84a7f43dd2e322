// The divergence of own * other^T from a dense matrix, in float64. Each block writes a partial sum
// for one member of the stack. A null matrix stands for zeros.
#include "linalg/products/dense_mainloop.cuh"
#include "nmf/divergence.cuh"

constexpr int kRows = 2;

template <class Element, int kLanes>
__global__ void __launch_bounds__(kThreads)
    dense_divergence(const Element* matrix, const double* own, const double* other, double* sums,
                     DenseProduct shape, double beta, double least_base) {
  using Mainloop = DenseMainloop<double, kLanes, kRows>;
  using Row = typename Mainloop::Row;
  const auto block = BlockTile<Element>::find(matrix, nullptr, shape, Mainloop::kBlockRows);
  const int64_t width = shape.width;
  const auto own_row = [&](int i) {
    return own + (block.first_row + min(Mainloop::row(i), block.rows - 1)) * width + block.column;
  };
  Row mine[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) mine[i] = Row::read(own_row(i), shape.pitch);

  // Logarithms are slow. So each lane of a team saves one value, and all take their logarithms at
  // once.
  double sum = 0, xs[kRows], models[kRows];
  Mainloop::run(block, other, shape, [&](int i, double x, const Row& theirs, int k) {
    const double* other_row = other + k * width + block.column;
    const double model =
        mine[i].dot(theirs, Row::dot_elsewhere(own_row(i), other_row, shape.pitch, 0));
    const int turn = uint32_t(k - block.begin) % kLanes, lane = threadIdx.x % kLanes;
    if (lane == turn) xs[i] = matrix ? x : 0, models[i] = model;
    const bool is_last = turn == kLanes - 1 || k == block.end - 1;
    if (is_last && lane <= turn && Mainloop::row(i) < block.rows)
      sum += divergence(xs[i], models[i], beta, least_base);
  });
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
