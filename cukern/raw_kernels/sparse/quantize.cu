// Finds each point's cell, as four integers with the batch first. `bounds` starts as zeros. It
// gets, in the order of unsigned integers, the greatest ~place and place on each axis, and then the
// greatest ~row of the points that have no cell in range.
#include "common/numbers.cuh"
#include "common/reduce.cuh"

struct Ruler {
  double origin;
  double size;

  __device__ double place(double position) const { return floor((position - origin) / size); }
};

template <class Real>
__global__ void quantize(const Real* points, const double* batch, int* cells, int* bounds,
                         int count, Ruler x, Ruler y, Ruler z) {
  uint32_t extremes[9] = {};
  for (const int64_t row : grid_stride(count)) {
    const Real* point = points + 3 * row;
    const double places[4] = {batch ? batch[row] : 0, x.place(widen(point[0])),
                              y.place(widen(point[1])), z.place(widen(point[2]))};
    Vector<int, 4> cell;
#pragma unroll
    for (int axis = 0; axis < 4; ++axis) {
      const bool fits = places[axis] >= -0x1p31 && places[axis] < 0x1p31;
      if (!fits) extremes[8] = max(extremes[8], ~uint32_t(row));
      cell.values[axis] = fits ? int(places[axis]) : 0;
      const uint32_t rank = cell.values[axis] ^ 1u << 31;
      extremes[2 * axis] = max(extremes[2 * axis], ~rank);
      extremes[2 * axis + 1] = max(extremes[2 * axis + 1], rank);
    }
    ((Vector<int, 4>*)cells)[row] = cell;
  }
#pragma unroll
  for (int i = 0; i < 9; ++i) {
    const uint32_t extreme = reduce_block(extremes[i], Greatest{});
    if (threadIdx.x == 0) atomicMax((uint32_t*)bounds + i, extreme);
  }
}
