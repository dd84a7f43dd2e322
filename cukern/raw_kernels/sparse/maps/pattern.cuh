// A row's pattern says in which of the 26 directions it has neighbors. Sorting rows by it brings
// together those that use the same taps, so that a tile can skip the others.
#pragma once
#include "common/reduce.cuh"

struct KernelSize {
  int depth;
  int height;
  int width;

  __device__ int taps() const { return depth * height * width; }
};

// A tap's offset from the center of the kernel, along each axis.
struct Tap {
  int number, d, h, w;

  __device__ Tap(KernelSize kernel_size, uint32_t number)
      : number(number),
        d(number / kernel_size.width / kernel_size.height - kernel_size.depth / 2),
        h(number / kernel_size.width % kernel_size.height - kernel_size.height / 2),
        w(number % kernel_size.width - kernel_size.width / 2) {}

  // The tap's bit in a pattern. Corners are the most often empty, then edges, so they get the most
  // significant bits.
  __device__ uint32_t direction() const {
    constexpr uint32_t kFaces = 0x0415410, kEdges = 0x2aa8aaa, kCorners = 0x5140145;
    const auto side = [](int place) { return (place >= 0) + (place > 0); };
    const int sector = side(d) * 9 + side(h) * 3 + side(w), axes = (d != 0) + (h != 0) + (w != 0);
    const uint32_t kind = axes == 1 ? kFaces : axes == 2 ? kEdges : kCorners;
    const int first = axes == 1 ? 0 : axes == 2 ? 6 : 18;
    return axes ? 1u << (first + __popc(kind >> sector) - 1) : 0;
  }
};

// Reads a pattern as a Gray code, so that patterns with neighboring keys differ in few directions.
__device__ inline int sort_key(uint32_t pattern) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) pattern ^= pattern >> step;
  return pattern;
}

// Writes a table of neighbors and each row's sort key. Each lane takes a tap, and lookup(tap)
// returns the function from a row to its neighbor. The grid must be large enough that each warp has
// fewer than 32 rows.
template <class Lookup>
__device__ inline void fill_table(KernelSize kernel_size, int count, int* rows, int* keys,
                                  Lookup lookup) {
  const int warps = blockDim.x / kWarpSize, share = count / (gridDim.x * warps) + 1;
  const int first = (blockIdx.x * warps + threadIdx.x / kWarpSize) * share;
  const int end = min(first + share, count), own = first + lane_index(), taps = kernel_size.taps();
  if (first >= end) return;
  uint32_t pattern = 0;
  for (int done = 0; done < taps; done += kWarpSize) {
    const Tap tap(kernel_size, min(done + lane_index(), taps - 1));  // Spare lanes repeat the last.
    const uint32_t direction = tap.direction();
    const auto neighbor_of = lookup(tap);
    int* entry = rows + int64_t(first) * taps + tap.number;
    for (int row = first; row < end; ++row, entry += taps) {
      const int neighbor = *entry = neighbor_of(row);
      const uint32_t found = or_warp(neighbor != kNowhere ? direction : 0);
      if (row == own) pattern |= found;
    }
  }
  if (own < end) keys[own] = sort_key(pattern);
}
