// Fills a strided map's table and its reverse, which both start as kNowhere. `readings` are the
// (input, tap) pairs of list_windows.cu, and `outputs` has the output of each. If several inputs
// share a cell, the lowest is used. `repeated` starts as kNowhere, and gets the first of the
// others.
#include "common/base.cuh"

__global__ void link_windows(const int* readings, const int64_t* outputs, int* forward,
                             int* backward, int* repeated, int count, int taps) {
  for (const int64_t at : grid_stride(count)) {
    const int input = readings[2 * at], tap = readings[2 * at + 1];
    backward[int64_t(input) * taps + tap] = outputs[at];
    const int other = atomicMin((uint32_t*)forward + outputs[at] * taps + tap, uint32_t(input));
    if (other != kNowhere) atomicMin((uint32_t*)repeated, uint32_t(max(input, other)));
  }
}
