// Fills a hash table. `repeated` is as for Table::insert(). If it is set, so is the host's
// `has_repeats`, which starts as 0.
#include "sparse/maps/cells.cuh"

template <class Index, int kColumns>
__global__ void insert_cells(const Index* coords, int* slots, int* repeated, int* has_repeats,
                             int count, TableSize size) {
  const Table<Coords<Index, kColumns>> table{{coords}, slots, size};
  for (const int64_t row : grid_stride(count))
    if (table.insert(row, repeated)) *has_repeats = 1;
}
