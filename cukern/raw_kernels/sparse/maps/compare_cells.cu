// Sets `differs` if two lists of cells differ anywhere.
#include "sparse/maps/cells.cuh"

__global__ void compare_cells(const int64_t* first, const int64_t* second, int* differs,
                              int count) {
  for (const int64_t row : grid_stride(count))
    if (!(((const Cell<int64_t>*)first)[row] == ((const Cell<int64_t>*)second)[row])) {
      atomicExch(differs, 1);
      return;
    }
}
