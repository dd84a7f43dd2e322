// Copies a caller's table of neighbors, and computes each row's sort key. `fault` starts as
// kNowhere, and gets the first row with an entry that is neither kNowhere nor an input.
#include "sparse/maps/pattern.cuh"

template <class Source>
__global__ void import_table(const Source* given, int* rows, int* keys, int* fault, int count,
                             int inputs, KernelSize kernel_size) {
  fill_table(kernel_size, count, rows, keys, [&](Tap tap) {
    return [=](int row) {
      const int64_t at = int64_t(row) * kernel_size.taps() + tap.number;
      const bool empty = given[at] < 0 && given[at] == kNowhere;
      const bool valid = empty || uint64_t(given[at]) < inputs;
      if (!valid) atomicMin((uint32_t*)fault, uint32_t(row));
      return int(given[at]);
    };
  });
}
