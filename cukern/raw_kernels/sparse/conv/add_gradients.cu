// Adds up the parts of a gradient in order. Each has `lines` of `pitch` values, whose first
// `length` count.
#include "common/numbers.cuh"

template <class Real, class Wide>
__global__ void add_gradients(const Wide* parts, Real* gradient, int64_t lines, int length,
                              int pitch, int count) {
  for (const int64_t item : grid_stride(lines * length)) {
    const Wide* first = parts + item / length * pitch + item % length;
    double sum = 0;
#pragma unroll 16
    for (int part = 0; part < count; ++part) sum += widen(first[part * lines * pitch]);
    Wide total;
    narrow(sum, total);
    gradient[item] = round_to<Real>(total);
  }
}
