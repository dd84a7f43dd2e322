// Copies features, and pads each group's `channels` values with zeros to whole vectors.
#include "common/vectors.cuh"

template <class Real>
__global__ void pad_channels(const Real* x, Real* padded, int rows, int groups, int channels,
                             int pitch) {
  constexpr int kLength = kFullVector<Real>;
  for (const int64_t item : grid_stride(int64_t(rows) * groups * (pitch / kLength))) {
    Unravel index{item};
    const int first = index.next(pitch / kLength) * kLength;
    ((Vector<Real, kLength>*)padded)[item] =
        load_vector<kLength, false>(x + index.rest * channels + first, 1, channels - first);
  }
}
