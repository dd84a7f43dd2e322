// A submanifold map: for each voxel and tap, the row of the voxel that the tap reads, or kNowhere.
#include "sparse/maps/cells.cuh"
#include "sparse/maps/pattern.cuh"

// For one axis of the grid: the axis of the kernel that moves along it, and the cells between
// neighboring taps.
struct AxisOffset {
  int64_t step;
  int kernel_axis;

  __device__ int64_t of(Tap tap) const {
    return step * (kernel_axis == 0 ? tap.d : kernel_axis == 1 ? tap.h : tap.w);
  }
};

struct AxisOffsets {
  AxisOffset x;
  AxisOffset y;
  AxisOffset z;
};

// Returns a negative number if the sum wrapped around.
template <class Index>
__device__ inline Index move(Index& place, Index offset) {
  const Index before = place;
  place = uint64_t(place) + uint64_t(offset);
  return (place ^ before) & (place ^ offset);
}

// Lookups are bound by memory latency, so occupancy is as high as the registers allow.
template <class Index>
constexpr int kResidentBlocks = CUKERN_LEVEL < 90    ? 4
                                : sizeof(Index) == 4 ? 8
                                                     : 4;

// Every offset must fit an Index.
template <class Index, int kColumns>
__global__ void __launch_bounds__(256, kResidentBlocks<Index>)
    find_neighbors(const Index* coords, int* slots, int* rows, int* keys, int count, TableSize size,
                   KernelSize kernel_size, AxisOffsets offsets) {
  const Table<Coords<Index, kColumns>> table{{coords}, slots, size};
  fill_table(kernel_size, count, rows, keys, [&](Tap tap) {
    const Index x = offsets.x.of(tap), y = offsets.y.of(tap), z = offsets.z.of(tap);
    return [=, &table](int row) {
      Cell<Index> cell = table.cell(row);
      const bool wraps = (move(cell.x, x) | move(cell.y, y) | move(cell.z, z)) < 0;
      const int found = table.template find<true>(cell);
      return wraps ? kNowhere : found;
    };
  });
}
