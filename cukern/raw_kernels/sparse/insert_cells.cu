// Fills a hash table. `repeated` starts as kNowhere, and gets the first row whose cell an earlier
// row has too. Whichever thread wins a race, look-ups and `repeated` come out the same.
#include "sparse/cells.cuh"

template <class Index, int kColumns>
__global__ void insert_cells(Table<Index, kColumns> table, int* repeated, int count) {
  for (const int64_t row : grid_stride(count)) {
    const int other = table.insert(row);
    if (other != kNowhere) atomicMin((uint32_t*)repeated, uint32_t(max(int(row), other)));
  }
}
