// Gives shared cells their spare rows, and makes a table of neighbors read those.
#include "sparse/maps/shared_cells.cuh"

// `firsts` has the lowest row of each row's cell. For each such row, `stand_ins` gets the row to
// read instead. A thread takes a cell.
__global__ void find_shared(const int* firsts, int* stand_ins, SharedCells shared) {
  for (const int64_t start : grid_stride(shared.n_rows)) {
    const int row = shared.order[start];
    if (firsts[row] != row) continue;
    int end = start + 1;
    while (end < shared.n_rows && firsts[shared.order[end]] == row) ++end;
    const int size = end - start, spare = start / 2;
    stand_ins[row] = size > 1 ? shared.n_rows + spare : row;
    if (size > 1) shared.sizes[spare] = size, shared.starts[spare] = start;
  }
}

// The table has the lowest row of each cell. Through `own_tap`, each output reads its own row.
__global__ void redirect_table(int* table, const int* stand_ins, int outputs, int taps,
                               int own_tap) {
  for (const int64_t item : grid_stride(int64_t(outputs) * taps)) {
    const int input = table[item];
    if (input != kNowhere) table[item] = item % taps == own_tap ? item / taps : stand_ins[input];
  }
}
