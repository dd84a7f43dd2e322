// Converts channels-last bytes into NCHW values from -1 to 1.
#include "common/numbers.cuh"

template <class Real>
__global__ void from_bytes(const uint8_t* bytes, Real* planes, int64_t size, int64_t pixels,
                           int channels) {
  for (const int64_t item : grid_stride(size)) {
    Unravel index{item / pixels};
    const int channel = index.next(channels);
    const Promoted<Real> byte = bytes[(index.rest * pixels + item % pixels) * channels + channel];
    planes[item] = round_to<Real>(2 * (byte / 255) - 1);
  }
}
