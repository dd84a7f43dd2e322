// The terms of the divergence that depend on the stored values of a sparse matrix, in the factors'
// type. Each block writes a partial sum for one member of the stack.
#include "linalg/products/csr_mainloop.cuh"
#include "nmf/divergence.cuh"

template <class Element, class Real, int kLanes, int kVectors>
__global__ void csr_divergence(const Real* own, const Real* other, double* sums,
                               CsrPieces<Element> matrix, Real beta, Real least_base) {
  using Row = RowSlice<Real, kLanes, kVectors>;
  const CsrMainloop<Element, kLanes> mainloop(matrix, blockIdx.x / matrix.members);
  const int64_t width = matrix.width;
  const int pitch = matrix.pitch, first = blockIdx.x % matrix.members * pitch;
  const Real *own_row = own + mainloop.piece.row * width + first, *member = other + first;
  const Row mine = Row::read(own_row, pitch);
  const PanelReader<Real, kLanes, kVectors> panel(member, width, pitch, 0);

  double sum = 0;
  mainloop.for_batches([&](const Entries<Element>& entries, int lanes) {
    Real models[kEntries] = {};
#pragma unroll 1
    for (int lane = 0; lane < lanes; ++lane)
#pragma unroll
      for (int i = 0; i < kEntries; ++i) {
        const int column = mainloop.from_lane(entries.columns.values[i], lane);
        const Real model =
            mine.dot(panel[column], Row::dot_elsewhere(own_row, member + column * width, pitch, 0));
        if (lane == threadIdx.x % kLanes) models[i] = model;
      }
    Real terms = 0;
#pragma unroll
    for (int i = 0; i < kEntries; ++i)
      terms += data_term(Real(entries.values.values[i]), models[i], beta, least_base);
    sum += terms;
  });
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
