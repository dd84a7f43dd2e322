// A sparse matrix in bundles times one panel of a factor, of at most kVectors 16-byte vectors. Each
// strip writes its own sum to `partials`, as [band][row][column], for split_k.cu to add up.
//
// A block takes a range of bundles, and keeps the factor's rows for their band in shared memory.
// Each row fills a line of 128 bytes, as several copies if it is short. Eight neighboring lanes
// visit a line's vectors in eight different orders, so they never meet in a bank, whichever rows
// they read.
#include "common/vectors.cuh"
#include "linalg/banded/bundles.cuh"

constexpr int kLineVectors = 8, kLineBytes = 16 * kLineVectors;

// Some of a factor's columns.
struct Panel {
  int first;
  int columns;
  int width;  // Of the factor.
};

template <class Real>
struct Turn {
  Vector<Real, kTurnEntries> values;
  Vector<uint32_t, kTurnEntries / 2> columns;  // In pairs, which the compiler moves whole.
};

template <class Real, int kVectors>
struct BandedProduct {
  static constexpr int kVector = kFullVector<Real>;
  using Vec = Vector<Real, kVector>;

  const Real* values;
  const uint16_t* columns;
  const Bundles& bundles;
  const Panel& panel;

  __device__ void load_band(const Real* factor, int band) const {
    const int first_row = band * bundles.band_columns;
    const int items = min(bundles.band_columns, bundles.n_columns - first_row) * kLineVectors;
    const int column = opaque(threadIdx.x) % kVectors * kVector;
    factor += int64_t(first_row) * panel.width + panel.first + column;
#pragma unroll 6
    for (int item = threadIdx.x; item < items; item += blockDim.x)
      ((Vec*)dynamic_shared())[item] = load_vector<kVector, true>(
          factor + int64_t(item / kLineVectors) * panel.width, 1, panel.columns - column);
  }

  __device__ void load_turn(Turn<Real>& turn, int64_t number) const {
    const int64_t first = (number * kWarpSize + lane_index()) * kTurnEntries;
    turn.values = load_streaming<kTurnEntries>(values + first);
    turn.columns = *(const decltype(turn.columns)*)(columns + first);
  }

  // sums[v] is for the panel's vector (lane ^ v) % kVectors.
  __device__ static void add(Vec (&sums)[kVectors], const Turn<Real>& turn) {
#pragma unroll
    for (int i = 0; i < kTurnEntries; ++i) {
      const uint32_t line = turn.columns.values[i / 2] >> i % 2 * 16 & 0xffff;
      const uint32_t own = line * kLineBytes + threadIdx.x % kLineVectors * 16;
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const Vec theirs = *(const Vec*)(dynamic_shared() + (own ^ 16 * v));
#pragma unroll
        for (int k = 0; k < kVector; ++k)
          sums[v].values[k] += turn.values.values[i] * theirs.values[k];
      }
    }
  }

  __device__ void multiply(int bundle, Real* partials) const {
    const int64_t start = bundles.starts[bundle];
    const int turns = bundles.starts[bundle + 1] - start;
    const int row = bundles.rows[int64_t(bundle) * kWarpSize + lane_index()];
    Vec sums[kVectors] = {};
    Turn<Real> next{};
    if (turns > 0) load_turn(next, start);
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn) {
      const Turn<Real> current = next;
      if (turn + 1 < turns) load_turn(next, start + turn + 1);
      add(sums, current);
    }
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const int column = (opaque(threadIdx.x) ^ v) % kVectors * kVector;
      if (row != kNowhere && column < panel.columns)
        *(Vec*)(partials + int64_t(row) * panel.columns + column) = sums[v];
    }
  }
};

// `shares` has each block's first bundle, and then the number of bundles.
template <class Real, int kVectors, int kThreads>
__global__ void __launch_bounds__(kThreads, 1)
    banded_product(const Real* factor, Real* partials, const Real* values, const uint16_t* columns,
                   Bundles bundles, const int* shares, Panel panel) {
  const BandedProduct<Real, kVectors> product{values, columns, bundles, panel};
  const int end = shares[blockIdx.x + 1];
  for (int first = shares[blockIdx.x]; first < end;) {
    const int band = first / bundles.per_band, last = min((band + 1) * bundles.per_band, end);
    product.load_band(factor, band);
    __syncthreads();
    for (int bundle = first + threadIdx.x / kWarpSize; bundle < last;
         bundle += kThreads / kWarpSize)
      product.multiply(bundle, partials + int64_t(band) * bundles.n_rows * panel.columns);
    __syncthreads();
    first = last;
  }
}
