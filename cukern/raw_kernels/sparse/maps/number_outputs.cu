// Puts the outputs of list_outputs.cu in `order`, and makes their hash table's rows their new
// numbers. `coords` gets the last `columns` coordinates of each, and `phases`, if not null, its
// phase.
#include "sparse/maps/windows.cuh"

__global__ void number_outputs(const int* listed, const int* places, const int* order, int* slots,
                               int* outputs, int* coords, int* phases, int count, int slot_bits,
                               int row_bits, int columns, Windows windows) {
  for (const int64_t row : grid_stride(count)) {
    const Cell<int> cell = ((Cell<int>*)outputs)[row] = ((const Cell<int>*)listed)[order[row]];
    slots[places[order[row]]] = Probe(cell, slot_bits, row_bits).tagged(row);
    if (phases) phases[row] = windows.phase(cell);
    const int all[4] = {cell.batch, cell.x, cell.y, cell.z};
#pragma unroll
    for (int axis = 0; axis < 4; ++axis)
      if (axis + columns >= 4) coords[(row + 1) * columns - 4 + axis] = all[axis];
  }
}
