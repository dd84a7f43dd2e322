// Converts NCHW values from -1 to 1 into channels-last bytes, and sets `fault` if a value is NaN.
#include "common/numbers.cuh"

template <class Real>
__global__ void to_bytes(const Real* planes, uint8_t* bytes, int* fault, int64_t size,
                         int64_t pixels, int channels) {
  for (const int64_t item : grid_stride(size)) {
    Unravel index{item};
    const int channel = index.next(channels);
    const int64_t image = index.rest / pixels, pixel = index.rest % pixels;
    const float value = promote(planes[(image * channels + channel) * pixels + pixel]);
    if (value != value) atomicExch(fault, 1);
    bytes[item] = uint8_t(rintf(255 * fminf(fmaxf(value / 2 + 0.5f, 0), 1)));
  }
}
