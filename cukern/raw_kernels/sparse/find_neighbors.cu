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

// The places along an axis from which an offset leads to one that an Index can hold.
template <class Index>
struct Move {
  Index offset, least, most;

  __device__ explicit Move(int64_t wide) : offset(wide) {
    constexpr int64_t kMost = ~0ull >> (65 - 8 * sizeof(Index)), kLeast = -kMost - 1;
    const bool is_too_far = sizeof(Index) < 8 && (wide < 0 ? -wide : wide) >> 32;
    least = is_too_far ? kMost : wide < 0 ? kLeast - wide : kLeast;
    most = is_too_far ? kLeast : wide > 0 ? kMost - wide : kMost;
  }

  __device__ bool fits(Index place) const { return least <= place && place <= most; }
  __device__ Index from(Index place) const { return uint64_t(place) + uint64_t(offset); }
};

template <class Index>
__global__ void find_neighbors(Table<Index> table, Window window, Reaches reach, int* rows,
                               int* keys, int count) {
  find_patterns(window, count, keys, [&](Tap tap, int number) {
    const Move<Index> x(reach.x.of(tap)), y(reach.y.of(tap)), z(reach.z.of(tap));
    return [=, &table, column = rows + number, taps = uint32_t(window.taps())](uint32_t row) {
      const Cell<Index> own = table.cell(row);
      const int found = table.find({own.batch, x.from(own.x), y.from(own.y), z.from(own.z)});
      const bool fits = x.fits(own.x) & y.fits(own.y) & z.fits(own.z);
      return column[uint64_t(row) * taps] = fits ? found : kNowhere;
    };
  });
}
