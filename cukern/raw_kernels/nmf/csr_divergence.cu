// Each block's part of one member's sum of the divergence's data terms over a sparse matrix, in
// float64.
#include "linalg/products/csr_mainloop.cuh"
#include "nmf/divergence.cuh"

template <class Element, int kLanes, int kVectors>
__global__ void csr_divergence(const double* own, const double* other, double* sums,
                               CsrPieces<Element> matrix, double beta, double least_base) {
  using Row = Share<double, kLanes, kVectors>;
  const CsrWalk<Element, kLanes> walk(matrix, blockIdx.x / matrix.members);
  const int64_t width = matrix.width;
  const int pitch = matrix.pitch, first = blockIdx.x % matrix.members * pitch;
  const double *own_row = own + walk.piece.row * width + first, *member = other + first;
  const Row mine = Row::read(own_row, pitch);
  const Panel<double, kLanes, kVectors> panel(member, width, pitch, 0);

  double sum = 0;
  walk.for_batches([&](const Entries<Element>& entries, int lanes) {
    double models[kEntries] = {};
#pragma unroll 1
    for (int lane = 0; lane < lanes; ++lane)
#pragma unroll
      for (int i = 0; i < kEntries; ++i) {
        const int column = walk.from_lane(entries.columns.values[i], lane);
        const double model =
            mine.dot(panel[column], Row::dot_elsewhere(own_row, member + column * width, pitch, 0));
        if (lane == threadIdx.x % kLanes) models[i] = model;
      }
#pragma unroll
    for (int i = 0; i < kEntries; ++i)
      sum += data_term(entries.values.values[i], models[i], beta, least_base);
  });
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
