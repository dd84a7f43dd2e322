// Copies coordinates of up to 4 columns into the last of a 64-bit Cell's. For floats, `fault`
// starts as kNowhere and gets the first row with a value that is not a whole number in range.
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
    bool exact = true;
    const auto read = [&](int axis) {
      return axis + columns >= 4 ? whole(coords[(row + 1) * columns - 4 + axis], exact) : 0;
    };
    ((Cell<int64_t>*)cells)[row] = {read(0), read(1), read(2), read(3)};
    if (!exact) atomicMin((uint32_t*)fault, uint32_t(row));
  }
}
