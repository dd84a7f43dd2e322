// Tile products of float32, float16 or bfloat16 matrices, through one interface.
//
// A K chunk is 32 bytes of a row, and becomes two Vec8s of an operand. They hold its values as they
// are, except in a float32 B. There they hold the high and the low parts of its eight (see
// split.cuh).
#pragma once
#include "common/small_values.cuh"
#include "common/split.cuh"
#include "common/vectors.cuh"

template <class Real>
constexpr int kChunkK = 2 * kFullVector<Real>;

constexpr int kLineChunks = kLineVec8s / 2;

// Whether a consumer releases its stages one K tile late. A float32 product is always finished.
template <class Real>
constexpr bool kReleasesLate = kAsynchronousProducts && !kIsFloat32<Real>;

template <class Real>
struct KChunk {
  Vector<Real, kFullVector<Real>> halves[2];

  // Takes the arguments of load_vector().
  template <bool kAligned>
  __device__ static KChunk read(const Real* first, int64_t stride, int count) {
    constexpr int kHalf = kFullVector<Real>;
    return {{load_vector<kHalf, kAligned>(first, stride, count),
             load_vector<kHalf, kAligned>(first + kHalf * (kAligned ? 1 : stride), stride,
                                          count - kHalf)}};
  }

  __device__ Real& operator[](int k) {
    return halves[k / kFullVector<Real>].values[k % kFullVector<Real>];
  }

  __device__ void store(Vec8<MmaType<Real>>* first, Vec8<MmaType<Real>>* second) const {
    using Stored = Vector<Real, kFullVector<Real>>;
    *(Stored*)first = halves[0], *(Stored*)second = halves[1];
  }
};

// The scales of a line of a float32 B: one for each row, in whole lines, then one for each k. A is
// multiplied by the latter, which B was divided by. The line's SmallValues follow.
template <int kRows>
struct LineScales : RowScales<kRows> {
  int first_chunk = 0;  // The place in its line of the product's first K chunk.

  // Those for a thread's two values of a K chunk.
  __device__ Vector<float, 2> of_k(int k_chunk) const {
    const auto* pairs = (const Vector<float, 2>*)dynamic_shared() + 2 * this->first;
    return pairs[ceil_div(kRows, 32) * 16 + 4 * (first_chunk + k_chunk) + threadIdx.x % 4];
  }

  __device__ const SmallValues& small() const {
    return *(const SmallValues*)(dynamic_shared() + 16 * this->first +
                                 128 * (ceil_div(kRows, 32) + 1));
  }

  // A bit for each k of a product of this many K chunks.
  __device__ uint32_t k_mask(int k_chunks) const {
    return ~0u >> 8 * (kLineChunks - k_chunks) << 8 * first_chunk;
  }
};

// Reads a thread's two float32 values of its first row, a constant number of Vec8s further on in a
// matrix that starts a line. Its reads then share an address, and those that coincide are made
// once.
__device__ inline Vector<float, 2> own_pair(Operand matrix, int offset) {
  const uint32_t row = threadIdx.x % kWarpgroupSize / kWarpSize * 16 + threadIdx.x % kWarpSize / 4;
  const uint32_t lane = threadIdx.x % 4;
  // The swizzle repeats every 8 lines.
  const int near = matrix.swizzled ? offset % (8 * kLineVec8s) : 0;
  matrix.first += near / kLineVec8s * kLineVec8s;
  const int pair = (2 * vec8_of(matrix, row, lane / 2) + lane % 2) ^ 2 * (near % kLineVec8s);
  return ((const Vector<float, 2>*)dynamic_shared() + pair)[2 * (offset - near)];
}

// Reads float32 K chunks kFirst to kFirst + kCount - 1 of one atom of A. A batch of kBatch chunks
// shares the scales of its k.
template <int kFirst, int kCount, int kBatch = 1, class Left, class Scales>
__device__ inline RowValues<kCount> read_chunks(Left a, int atom, Scales scales) {
  RowValues<kCount> rows;
#pragma unroll
  for (int item = 0; item < 2 * kCount; ++item) {
    const int i = item % 2, chunk = item / 2;
    const Operand own = a(kFirst + chunk);
    const int offset = own.first - a(0).first + i * own.pitch + atom * own.atom_pitch;
    const auto pair = own_pair(a(0), offset);
    const auto factors = scales.of_k((kFirst + chunk) / kBatch);
#pragma unroll
    for (int k = 0; k < 2; ++k) rows.values[i][2 * chunk + k] = pair.values[k] * factors.values[k];
  }
  return rows;
}

// Whether consumers take Turns at float32 products of such batches. Only long products gain.
template <int kBatch>
constexpr bool kTakesTurns = kBatch > 8;

// Adds the products of float32 K chunks kFirst to kEnd - 1, as many at a time as registers allow.
template <int kFirst, int kEnd, int kBatch, class Totals, class Left, class Right, class Scales>
__device__ inline void add_float32_chunks(Totals& totals, Left a, Right b, Scales scales) {
  constexpr int kCount = kEnd - kFirst <= 12 ? kEnd - kFirst : 8;
  const bool has_gaps =
      kEnd > kBatch ? scales.small().has_gaps() : scales.small().has_gaps(scales.first_chunk);
  // Narrow tiles have the registers to overlap their atoms' reads and shuffles.
  constexpr int kAtoms =
      kAsynchronousProducts && kCount <= 4 && Totals::kColumns <= 16 ? Totals::kRows / 2 : 1;
#pragma unroll
  for (int first = 0; first < Totals::kRows / 2; first += kAtoms)
    add_in_passes<kAtoms, kTakesTurns<kBatch>>(
        totals, first,
        [&](int atom) { return read_chunks<kFirst, kCount, kBatch>(a, atom, scales); },
        [&](int chunk) { return b(kFirst + chunk); }, scales, has_gaps);
  if constexpr (kFirst + kCount < kEnd)
    add_float32_chunks<kFirst + kCount, kEnd, kBatch>(totals, a, b, scales);
}

// Multiplies a(i) by b(i) for 1 to kMost batches of kBatch K chunks, which lie at rising addresses.
// Only float32 has `scales`. It always accumulates, and leaves the rest to add_small_products().
template <class Real, int kMost, int kBatch = 1, class Accumulators, class Left, class Right,
          class Scales>
__device__ inline void multiply_up_to(Accumulators& acc, int batches, Left a, Right b,
                                      Scales scales, bool accumulate) {
  // ptxas keeps wgmma asynchronous only in straight-line code, so each length gets its own branch.
  constexpr bool kBranches = kAsynchronousProducts || kIsFloat32<Real>;
  if constexpr (kBranches && kMost > 1)
    if (batches < kMost)
      return multiply_up_to<Real, kMost - 1, kBatch>(acc, batches, a, b, scales, accumulate);
  if constexpr (kIsFloat32<Real>) {
    add_float32_chunks<0, kMost * kBatch, kBatch>(acc, a, b, scales);
  } else {
    acc.begin();
#pragma unroll
    for (int i = 0; i < kMost * kBatch; ++i)
      if (kBranches || i < kBatch || i / kBatch < batches)
        acc.multiply(a(i), b(i), accumulate || i > 0);
    acc.commit();
  }
}

// Completes a float32 multiply_up_to() with the products of B's small values. A batch has the taps
// from first_tap() on. Each of its products takes as many as there are panels' rows in `totals`.
template <int kMost, int kBatch = 1, class Totals, class Left, int kRows, class FirstTap>
__device__ inline void add_small_products(Totals& totals, Left a, LineScales<kRows> scales,
                                          const uint16_t* packed, FirstTap first_tap) {
  constexpr int kSpan = 4 * Totals::kColumns / kRows;
  const SmallValues& small = scales.small();
  if (!(small.marks & scales.k_mask(kMost))) return;
  // Each lane looks up the marks of one product in a batch.
  const int first = first_tap();
  uint32_t own = 0;
#pragma unroll
  for (uint32_t i = 0; i < kSpan; ++i)
    own |= small.tap_marks[(first + opaque(lane_index()) * kSpan + i) % small.kTapSlots];
  own &= lane_index() < kBatch ? scales.k_mask(kMost) : 0;
#pragma unroll 1
  for (uint32_t steps = __ballot_sync(kWholeWarp, own); steps; steps &= steps - 1) {
    const int step = __ffs(steps) - 1, first_row = (first + step * kSpan) * kRows;
    small.add_to(totals, packed, __shfl_sync(kWholeWarp, own, step), first_row,
                 [&](int i, uint32_t k) {
                   const Operand chunk = a((int(k / 8) - scales.first_chunk) * kBatch + step);
                   const int vec8 = vec8_of(chunk, Totals::row(i, opaque(threadIdx.x)), k % 8 / 4);
                   return ((const float*)dynamic_shared())[4 * vec8 + k % 4];
                 });
  }
}

template <class Totals, class Left, int kRows>
__device__ inline void add_small_products(Totals& totals, Left a, LineScales<kRows> scales,
                                          const uint16_t* packed) {
  add_small_products<kLineChunks>(totals, a, scales, packed, [] { return 0; });
}
