// The steps that turn a CSR matrix into bundles. Strips of the same length end in any order,
// which changes no result, because each lane's sum is its own.
#include "common/rows.cuh"
#include "linalg/banded/bundles.cuh"

// A thread finds where one strip begins, by bisection.
__global__ void find_strips(const int* columns, const int64_t* starts, Strips strips) {
  for (const int64_t item : grid_stride((strips.n_bands + int64_t(1)) * strips.n_rows)) {
    Unravel index{item};
    const int row = index.next(strips.n_rows);
    const int* own = columns + starts[row];
    int begin = 0, end = starts[row + 1] - starts[row];
    while (begin < end) {
      const int middle = begin + (end - begin) / 2;
      if (own[middle] < index.rest * strips.band_columns)
        begin = middle + 1;
      else
        end = middle;
    }
    strips.begins[item] = begin;
  }
}

// Both passes of a counting sort. Without `rows`, it adds the strips to `places`, by their keys.
// With `rows`, `places` has each key's first place in that.
__global__ void sort_strips(Strips strips, uint64_t* places, int* rows) {
  for (const int64_t item : grid_stride(int64_t(strips.n_bands) * strips.n_rows)) {
    Unravel index{item};
    const int row = index.next(strips.n_rows);
    const uint64_t place = atomicAdd(places + strips.key(index.rest, row), uint64_t(1));
    if (rows) rows[place] = row;
  }
}

// A warp fills a bundle. Its columns count from the start of their band.
template <class Real>
__global__ void fill_bundles(CsrRows<Real> matrix, Strips strips, Bundles bundles, Real* values,
                             uint16_t* columns) {
  for (const int64_t bundle : grid_stride<kWarpSize>(strips.n_bands * bundles.per_band)) {
    const int band = bundle / bundles.per_band;
    const int row = bundles.rows[bundle * kWarpSize + lane_index()];
    const int64_t first = row == kNowhere ? 0 : matrix.starts[row] + strips.begin(band, row);
    const int length = row == kNowhere ? 0 : strips.length(band, row);
    const int64_t start = bundles.starts[bundle];
    const int turns = bundles.starts[bundle + 1] - start;
#pragma unroll 2
    for (int turn = 0; turn < turns; ++turn) {
      Vector<Real, kTurnEntries> own_values{};
      Vector<uint16_t, kTurnEntries> own_columns{};
#pragma unroll
      for (int i = 0; i < kTurnEntries; ++i)
        if (const int at = turn * kTurnEntries + i; at < length) {
          own_values.values[i] = matrix.values[first + at];
          own_columns.values[i] = matrix.features[first + at] - band * strips.band_columns;
        }
      const int64_t place = (start + turn) * kWarpSize + lane_index();
      ((Vector<Real, kTurnEntries>*)values)[place] = own_values;
      ((Vector<uint16_t, kTurnEntries>*)columns)[place] = own_columns;
    }
  }
}
