// Reverses a table of neighbors: `reversed` gets the output that reads each input through each tap.
// It starts as kNowhere. So does `shared`, which gets the first input that several outputs read
// through the same tap.
#include "common/base.cuh"

__global__ void reverse_table(const int* rows, int* reversed, int* shared, int count, int taps) {
  for (const int64_t item : grid_stride(int64_t(count) * taps)) {
    const int64_t input = rows[item];
    if (input != kNowhere &&
        atomicExch(reversed + input * taps + item % taps, int(item / taps)) != kNowhere)
      atomicMin((uint32_t*)shared, uint32_t(input));
  }
}
