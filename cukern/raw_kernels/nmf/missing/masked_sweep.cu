// One HALS sweep over a factor in which each row has its own Gram matrix. A team of kLanes owns a
// row, and each lane keeps every kLanes-th component. They are visited in `order`, unless that is
// null. `violations` gets each block's sum of the projected gradient's magnitudes.
#include "common/reduce.cuh"
#include "nmf/missing/pairs.cuh"
#include "nmf/update.cuh"

constexpr int kLaneValues = 4;

template <class Real, int kLanes>
__global__ void masked_sweep(const Real* factor, const Real* product, const Real* grams,
                             const int* order, Real* swept, double* violations, Update update,
                             int pairs_width) {
  const int lane = threadIdx.x % kLanes;
  const Real floor = update.floor, l1 = update.l1, l2 = update.l2;
  double total = 0;
  for (const int64_t row : grid_stride<kLanes>(update.rows)) {
    const Real* gram = grams + row * pairs_width;
    Real values[kLaneValues], trace = 0, violation = 0;
#pragma unroll
    for (int i = 0, k = lane; i < kLaneValues; ++i, k += kLanes) {
      values[i] = k < update.rank ? factor[row * update.width + k] : 0;
      trace += k < update.rank ? gram[pair_of(k, k)] : 0;
    }
    // Nothing that is observed depends on such a row.
    const bool is_free = reduce_lanes<kLanes>(trace, Sum{}) == 0;

    for (int turn = 0; turn < update.rank; ++turn) {
      const int component = order ? order[turn] : turn;
      Real model = 0;
#pragma unroll
      for (int i = 0, k = lane; i < kLaneValues; ++i, k += kLanes)
        if (k < update.rank) model += gram[pair_of(component, k)] * values[i];
      const Real excess =
          reduce_lanes<kLanes>(model, Sum{}) - product[row * update.width + component];
      const Real curvature = gram[pair_of(component, component)] + l2;
#pragma unroll
      for (int i = 0, k = lane; i < kLaneValues; ++i, k += kLanes) {
        if (k != component) continue;
        const Real gradient = excess + l1 + l2 * values[i];
        violation += max(-gradient, values[i] > floor ? gradient : Real(0));
        if (curvature != 0) values[i] -= gradient / curvature;
        // Unlike max(), this keeps the NaN that tells of an overflow.
        if (values[i] < floor || is_free) values[i] = floor;
      }
    }
#pragma unroll
    for (int i = 0, k = lane; i < kLaneValues; ++i, k += kLanes)
      if (k < update.width) swept[row * update.width + k] = values[i];
    total += violation;
  }
  total = reduce_block(total, Sum{});
  if (threadIdx.x == 0) violations[blockIdx.x] = total;
}
