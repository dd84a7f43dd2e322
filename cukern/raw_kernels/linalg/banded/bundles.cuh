// A sparse matrix in sliced ELLPACK form, for products that gather from shared memory.
//
// The columns are cut into bands, so narrow that the factor's rows for one band fit in shared
// memory. A strip is one row's entries within a band. Each band's strips are sorted from the
// longest to the shortest, and each 32 of them form a bundle, with a strip for each lane.
//
// A bundle is stored as [turn][lane][kTurnEntries], and padded with zeros to its longest strip,
// so a warp's loads are coalesced.
#pragma once
#include "common/base.cuh"

constexpr int kTurnEntries = 4;

struct Bundles {
  int* rows;              // [bundle][lane], or kNowhere for a lane that has no strip.
  const int64_t* starts;  // In turns.
  int n_rows;
  int n_columns;
  int band_columns;
  int per_band;  // Bundles.
};

// Where the strips begin within their rows, as [band][row], and then where the rows end.
struct Strips {
  int* begins;
  int n_rows;
  int n_bands;
  int band_columns;

  __device__ int begin(int64_t band, int row) const { return begins[band * n_rows + row]; }
  __device__ int length(int64_t band, int row) const {
    return begin(band + 1, row) - begin(band, row);
  }

  // The strips are sorted by this key: by band, and then by falling number of turns.
  __device__ int64_t key(int64_t band, int row) const {
    const int most = band_columns / kTurnEntries;
    return band * (most + 1) + most - ceil_div(length(band, row), kTurnEntries);
  }
};
