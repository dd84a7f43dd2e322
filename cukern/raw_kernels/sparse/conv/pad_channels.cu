// Copies each group's `channels` values into whole vectors, which end in zeros.
#include "common/vectors.cuh"

template <class Real>
__global__ void pad_channels(const Real* x, Real* padded, int rows, int groups, int channels,
                             int pitch) {
  constexpr int kLength = kFullVector<Real>;
  for (const int64_t item : grid_stride(int64_t(rows) * groups * (pitch / kLength))) {
    Digits digits{item};
    const int first = digits.next(pitch / kLength) * kLength;
    ((Vector<Real, kLength>*)padded)[item] =
        read_run<kLength, false>(x + digits.rest * channels + first, 1, channels - first);
  }
}
