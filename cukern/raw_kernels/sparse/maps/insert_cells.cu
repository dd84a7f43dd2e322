// Fills a hash table. `repeated` starts as kNowhere, and gets the first row whose cell an earlier
// row has too. Whichever thread wins a race, look-ups and `repeated` come out the same.
#include "sparse/maps/cells.cuh"

template <class Index, int kColumns>
__global__ void insert_cells(const Index* coords, int* slots, int* repeated, int count,
                             TableSize size) {
  const Table<Index, kColumns> table{coords, slots, size};
  for (const int64_t row : grid_stride(count)) {
    const int other = table.insert(row);
    if (other != kNowhere) atomicMin((uint32_t*)repeated, uint32_t(max(int(row), other)));
  }
}
