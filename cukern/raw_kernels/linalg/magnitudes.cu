// Finds the range of an array in one pass. `report` gets three numbers for each block: the greatest
// magnitude, the least nonzero magnitude, and the least value. NaN counts as the greatest magnitude
// of all.
#include "common/numbers.cuh"
#include "common/reduce.cuh"

template <class Element>
__global__ void magnitudes(const Element* values, int64_t count, double* report) {
  constexpr int kLoadsInFlight = 8;
  // Magnitudes order as their bits do, with NaN above infinity.
  int64_t greatest = 0, tiniest = __double_as_longlong(infinity());
  double least = infinity();
  const int64_t threads = int64_t(gridDim.x) * blockDim.x;
  for (int64_t first = blockIdx.x * blockDim.x + threadIdx.x; first < count;
       first += kLoadsInFlight * threads) {
    Element loaded[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i)
      loaded[i] = values[min(first + i * threads, count - 1)];
#pragma unroll
    for (const Element element : loaded) {
      const double value = widen(element);
      const int64_t size = __double_as_longlong(value) & ~(1ull << 63);
      greatest = max(greatest, size);
      if (size != 0) tiniest = min(tiniest, size);
      if (value < least) least = value;
    }
  }
  greatest = reduce_block(greatest, Max{});
  tiniest = reduce_block(tiniest, Min{});
  least = reduce_block(least, Min{});
  if (threadIdx.x == 0) {
    double* own = report + 3 * blockIdx.x;
    own[0] = __longlong_as_double(greatest), own[1] = __longlong_as_double(tiniest), own[2] = least;
  }
}
