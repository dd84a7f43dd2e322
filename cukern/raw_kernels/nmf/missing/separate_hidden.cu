// Splits values into a copy with zeros in place of NaN, and a mask of ones where they are observed.
// `counts` gets the number that are hidden, and the number that are observed to be zero. Either of
// the mask and the counts may be null.
#include "common/reduce.cuh"

template <class Real>
__global__ void separate_hidden(const Real* values, Real* filled, Real* observed, uint64_t* counts,
                                int64_t size) {
  uint64_t hidden = 0, zeros = 0;
  for (const int64_t item : grid_stride(size)) {
    const Real value = values[item];
    filled[item] = value == value ? value : 0;
    if (observed) observed[item] = value == value;
    hidden += value != value, zeros += value == 0;
  }
  if (!counts) return;
  hidden = reduce_block(hidden, Sum{}), zeros = reduce_block(zeros, Sum{});
  if (threadIdx.x == 0) atomicAdd(counts, hidden), atomicAdd(counts + 1, zeros);
}
