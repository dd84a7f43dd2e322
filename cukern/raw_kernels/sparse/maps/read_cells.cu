// Copies coordinates of 3 or 4 columns into 64-bit Cells. For floats, `fault` starts as kNowhere
// and gets the first row with a value that is not a whole number in range.
#include "sparse/maps/cells.cuh"

__device__ inline int64_t whole(int value, bool&) { return value; }
__device__ inline int64_t whole(int64_t value, bool&) { return value; }

// Only differences matter, so the range is shifted to that of a signed integer.
__device__ inline int64_t whole(uint64_t value, bool&) { return value ^ 1ull << 63; }

__device__ inline int64_t whole(double value, bool& exact) {
  const int64_t result = fabs(value) < 0x1p63 ? int64_t(value) : 0;
  exact &= result == value;
  return result;
}

template <class Source>
__global__ void read_cells(const Source* coords, int64_t* cells, int* fault, int count,
                           int columns) {
  for (const int64_t row : grid_stride(count)) {
    const Source* place = coords + (row + 1) * columns - 3;
    bool exact = true;
    ((Cell<int64_t>*)cells)[row] = {columns == 4 ? whole(place[-1], exact) : 0,
                                    whole(place[0], exact), whole(place[1], exact),
                                    whole(place[2], exact)};
    if (!exact) atomicMin((uint32_t*)fault, uint32_t(row));
  }
}
