// A neighbor map as convolutions read it: the outputs sorted by pattern, and cut into bands.
//
//   rows   [band][taps + 1][kBandRows]  The input that each output reads through a tap, or
//                                       kNowhere, and lastly the outputs themselves. A tap that the
//                                       whole band lacks is left unwritten.
//   masks  [band][word][slab]           A bit for each tap that some row of a slab has.
#pragma once
#include "common/numbers.cuh"

constexpr int kBandRows = 256;
constexpr int kBandSlabs = 4;
constexpr int kWordTaps = 32;

using FourRows = Vector<int, 4>;

struct BandLayout {
  int taps;

  __device__ int64_t rows(int64_t band, int tap) const {
    return (band * (taps + 1) + tap) * kBandRows;
  }
  __device__ int64_t outputs(int64_t band) const { return rows(band, taps); }
  __device__ int64_t masks(int64_t band, int word) const {
    return (band * ceil_div(taps, kWordTaps) + word) * kBandSlabs;
  }
  // The mask of the slab that holds a band's row number `place`.
  __device__ int64_t mask(int64_t band, int word, int place) const {
    return masks(band, word) + place / (kBandRows / kBandSlabs);
  }
};

// What a convolution does with the bands. Channels and filters are those of one group.
struct Layer {
  int64_t places;  // For outputs, in all the bands.
  int groups;
  int channels;
  int filters;
};
