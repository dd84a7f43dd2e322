// Finds each point's cell, as four integers with the batch first, and their Bounds.
#include "common/numbers.cuh"
#include "sparse/maps/bounds.cuh"

struct GridAxis {
  double origin;
  double size;

  __device__ double place(double position) const { return floor((position - origin) / size); }
};

template <class Real>
__global__ void quantize(const Real* points, const double* batch, int* cells, int* bounds,
                         int count, GridAxis x, GridAxis y, GridAxis z) {
  Bounds own;
  for (const int64_t row : grid_stride(count)) {
    const Real* point = points + 3 * row;
    const double places[4] = {batch ? batch[row] : 0, x.place(widen(point[0])),
                              y.place(widen(point[1])), z.place(widen(point[2]))};
    Vector<int, 4> cell;
#pragma unroll
    for (int axis = 0; axis < 4; ++axis) {
      const bool fits = places[axis] >= -0x1p31 && places[axis] < 0x1p31;
      if (!fits) own.refuse(row);
      cell.values[axis] = fits ? int(places[axis]) : 0;
      own.include(axis, cell.values[axis]);
    }
    ((Vector<int, 4>*)cells)[row] = cell;
  }
  own.merge_into(bounds);
}
