// Lists the windows of a strided kernel that contain each voxel, or the cells that a transposed one
// spreads it to. `windows` gets each one's output
// cell, and `readings` the voxel's row and the tap that reads it. Their order differs between runs,
// but no map depends on it.
//
// `summary` has twelve words, which start as zeros. The first nine get the windows' Bounds, which
// also report a voxel that is out of range, and the last two get their number. If `windows` is
// null, only the summary is written.
#include "common/numbers.cuh"
#include "sparse/maps/bounds.cuh"
#include "sparse/maps/cells.cuh"

// The ranges are inclusive.
struct Axis {
  int taps;
  int stride;
  int padding;
  int dilation;
  bool transposed;
  int64_t least;
  int64_t greatest;
  int64_t first_window;
  int64_t last_window;

  __device__ bool holds(int64_t place) const { return least <= place && place <= greatest; }

  template <class Visit>
  __device__ void for_windows(int64_t place, Visit visit) const {
    for (int tap = 0; tap < taps; ++tap) {
      const int64_t offset = int64_t(tap) * dilation - padding;
      const int64_t window = transposed ? place * stride + offset : (place - offset) / stride;
      const bool is_read = transposed || window * stride + offset == place;
      if (is_read && first_window <= window && window <= last_window) visit(tap, window);
    }
  }
};

__device__ inline bool fits(int64_t place) { return place == int(place); }

// `unsigned_cells` means that read_cells.cu converted them from unsigned integers, and so flipped
// their top bits.
__global__ void list_windows(const int64_t* cells, int* summary, int* windows, int* readings,
                             int count, bool unsigned_cells, int columns, Axis x, Axis y, Axis z) {
  const auto shift = [&](int axis) -> int64_t {
    return uint64_t(unsigned_cells && axis + columns >= 4) << 63;
  };
  uint64_t& block_first = block_shared<uint64_t>();
  Bounds bounds;
  for (int64_t first = blockIdx.x * blockDim.x; first < count; first += gridDim.x * blockDim.x) {
    const int row = first + threadIdx.x;
    Cell<int64_t> cell = ((const Cell<int64_t>*)cells)[min(row, count - 1)];
    cell = {cell.batch ^ shift(0), cell.x ^ shift(1), cell.y ^ shift(2), cell.z ^ shift(3)};
    const bool wrapped = unsigned_cells && (cell.batch | cell.x | cell.y | cell.z) < 0;
    const bool valid =
        !wrapped && fits(cell.batch) && x.holds(cell.x) && y.holds(cell.y) && z.holds(cell.z);
    if (!valid) bounds.refuse(min(row, count - 1));

    const auto count_windows = [&](int number, const Axis& axis, int64_t place) {
      int found = 0;
      axis.for_windows(place, [&](int, int64_t window) {
        if (!fits(window)) bounds.refuse(row);
        bounds.include(number, window), ++found;
      });
      return found;
    };
    bounds.include(0, cell.batch);
    const int own = valid && row < count
                        ? count_windows(1, x, cell.x) * count_windows(2, y, cell.y) *
                              count_windows(3, z, cell.z)
                        : 0;
    const Scanned scanned = scan_block(own);
    if (threadIdx.x == 0)
      block_first = atomicAdd((uint64_t*)(summary + 10), uint64_t(scanned.total));
    __syncthreads();
    if (!windows || !own) continue;

    int64_t at = block_first + scanned.before;
    x.for_windows(cell.x, [&](int d, int i) {
      y.for_windows(cell.y, [&](int h, int j) {
        z.for_windows(cell.z, [&](int w, int k) {
          ((Cell<int>*)windows)[at] = {int(cell.batch), i, j, k};
          ((Vector<int, 2>*)readings)[at++] = {row, (d * y.taps + h) * z.taps + w};
        });
      });
    });
  }
  bounds.merge_into(summary);
}
