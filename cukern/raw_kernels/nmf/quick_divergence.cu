// The divergence of own * other^T from a dense matrix, as dense_divergence.cu gives it, but in
// float32. It is for cards that are slow at float64.
#include "linalg/products/dense_mainloop.cuh"
#include "nmf/divergence.cuh"

template <int kLanes, int kRows>
__global__ void __launch_bounds__(kThreads, 4)
    quick_divergence(const float* matrix, const float* own, const float* other, double* sums,
                     DenseProduct shape, float beta, float least_base) {
  using Mainloop = DenseMainloop<float, kLanes, kRows>;
  using Row = typename Mainloop::Row;
  const auto block = BlockTile<float>::find(matrix, other, shape, Mainloop::kBlockRows);
  const int64_t width = shape.width;
  const auto own_row = [&](int i) {
    return own + (block.first_row + min(Mainloop::row(i), block.rows - 1)) * width + block.column;
  };
  Row mine[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) mine[i] = Row::read(own_row(i), shape.pitch);

  float sum = 0, excess = 0;  // Kahan's compensated sum.
  Mainloop::run(block, other, shape, [&](int i, float x, const Row& theirs, int k) {
    const float elsewhere =
        Row::dot_elsewhere(own_row(i), other + k * width + block.column, shape.pitch, 0);
    const float model = mine[i].dot(theirs, elsewhere);
    if (Mainloop::row(i) >= block.rows || x != x) return;
    const float term = divergence(matrix ? x : 0, model, beta, least_base) - excess,
                next = sum + term;
    excess = next - sum - term, sum = next;
  });
  const double total = reduce_block(threadIdx.x % kLanes ? 0 : double(sum) - excess, Sum{});
  if (threadIdx.x == 0) sums[blockIdx.x] = total;
}
