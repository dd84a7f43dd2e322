// Turns a table of neighbors into that of its inputs, which starts as kNowhere. `shared` does too,
// and gets the first input that several outputs read through one tap.
#include "common/base.cuh"

__global__ void reverse_rows(const int* rows, int* reversed, int* shared, int count, int taps) {
  for (const int64_t item : grid_stride(int64_t(count) * taps)) {
    const int64_t input = rows[item];
    if (input != kNowhere &&
        atomicExch(reversed + input * taps + item % taps, int(item / taps)) != kNowhere)
      atomicMin((uint32_t*)shared, uint32_t(input));
  }
}
