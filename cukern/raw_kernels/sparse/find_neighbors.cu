// A submanifold map: for each voxel and tap, the row of the voxel that the tap reads, or kNowhere.
#include "sparse/cells.cuh"
#include "sparse/pattern.cuh"

// Which axis of the kernel moves along an axis of the grid, and by how many cells a tap.
struct Reach {
  int64_t step;
  int kernel_axis;

  __device__ int64_t of(Tap tap) const {
    return step * (kernel_axis == 0 ? tap.d : kernel_axis == 1 ? tap.h : tap.w);
  }
};

struct Reaches {
  Reach x;
  Reach y;
  Reach z;
};

// Returns a negative number if the sum wrapped around.
__device__ inline int64_t move(int64_t& place, int64_t offset) {
  const int64_t before = place;
  place = uint64_t(place) + uint64_t(offset);
  return (place ^ before) & (place ^ offset);
}

__global__ void find_neighbors(Table table, Window window, Reaches reach, int* rows, int* keys,
                               int count) {
  find_patterns(window, count, keys, [&](Tap tap, int number) {
    const int64_t x = reach.x.of(tap), y = reach.y.of(tap), z = reach.z.of(tap);
    return [=, &table](int row) {
      Cell cell = table.cell(row);
      const bool wraps = (move(cell.x, x) | move(cell.y, y) | move(cell.z, z)) < 0;
      return rows[int64_t(row) * window.taps() + number] = wraps ? kNowhere : table.find(cell);
    };
  });
}
