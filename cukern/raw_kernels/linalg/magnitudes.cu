// Finds the range of an array in one pass. `report` gets three numbers for each block: the greatest
// magnitude, the least nonzero magnitude, and the least value. NaN counts as the greatest magnitude
// of all.
#include "common/numbers.cuh"
#include "common/reduce.cuh"

// The bits of a value as a signed integer. Magnitudes order as these do, with NaN above infinity.
__device__ inline int bits_of(float value) { return __float_as_int(value); }
__device__ inline int64_t bits_of(double value) { return __double_as_longlong(value); }
__device__ inline double value_of(int bits) { return widen(__int_as_float(bits)); }
__device__ inline double value_of(int64_t bits) { return __longlong_as_double(bits); }

// It compares integers, which is quicker than widening, and flushes no subnormal.
template <class Real>
struct Range {
  using Bits = decltype(bits_of(Real{}));
  static constexpr Bits kMagnitude = ~0ull >> (65 - 8 * sizeof(Bits));

  Bits greatest = 0, tiniest = bits_of(Real(infinity())), least = tiniest;

  // Flips the magnitude of a negative value, so that all values order as integers. It undoes
  // itself.
  __device__ static Bits ordered(Bits bits) { return bits < 0 ? bits ^ kMagnitude : bits; }

  __device__ void add(Real value) {
    const Bits size = bits_of(value) & kMagnitude;
    greatest = max(greatest, size);
    if (size != 0) tiniest = min(tiniest, size);
    least = min(least, ordered(bits_of(value)));
  }
};

template <class Element>
__global__ void magnitudes(const Element* values, int64_t count, double* report) {
  constexpr int kLoadsInFlight = 4, kCount = kFullVector<Element>;
  using Loaded = Vector<Element, kCount>;
  Range<Promoted<Element>> range;
  // The values before the first aligned vector, and those after the last, are read one by one.
  const int64_t head = min(int64_t(-uint64_t(values) % 16 / sizeof(Element)), count);
  const int64_t vectors = (count - head) / kCount, threads = int64_t(gridDim.x) * blockDim.x;
  for (const int64_t i : grid_stride(count - vectors * kCount))
    range.add(promote(values[i < head ? i : i + vectors * kCount]));
  for (int64_t first = blockIdx.x * blockDim.x + threadIdx.x; first < vectors;
       first += kLoadsInFlight * threads) {
    Loaded loaded[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i)
      loaded[i] = ((const Loaded*)(values + head))[min(first + i * threads, vectors - 1)];
#pragma unroll
    for (const Loaded& vector : loaded)
#pragma unroll
      for (const Element element : vector.values) range.add(promote(element));
  }
  const auto greatest = reduce_block(range.greatest, Max{});
  const auto tiniest = reduce_block(range.tiniest, Min{}), least = reduce_block(range.least, Min{});
  if (threadIdx.x == 0) {
    double* own = report + 3 * blockIdx.x;
    own[0] = value_of(greatest), own[1] = value_of(tiniest),
    own[2] = value_of(range.ordered(least));
  }
}
