// Groups the entries of a COO matrix by their columns, with a counting sort. A column's entries end
// in any order, which the transpose that follows removes.
#include "common/base.cuh"

// `counts` starts as zeros. Its last element, after those of the columns, becomes positive if any
// column is out of bounds.
__global__ void count_entries(const int* columns, int64_t entries, int n_columns, int* counts) {
  for (const int64_t at : grid_stride(entries))
    atomicAdd(counts + min(uint32_t(columns[at]), uint32_t(n_columns)), 1);
}

// Each column is filled from its end, which counts its element of `counts` back down to zero.
template <class Real>
__global__ void group_entries(const Real* values, const int* rows, const int* columns,
                              int64_t entries, const int64_t* starts, int* counts,
                              Real* grouped_values, int* grouped_rows) {
  for (const int64_t at : grid_stride(entries)) {
    const int64_t place = starts[columns[at]] + atomicAdd(counts + columns[at], -1) - 1;
    grouped_values[place] = values[at], grouped_rows[place] = rows[at];
  }
}
