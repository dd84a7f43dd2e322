// Turns a decoder's last image into planes, and sets `fault` if a value is not finite.
#include "common/numbers.cuh"

template <class Real, class Given>
__global__ void leave(const Real* x, Given* planes, int* fault, int images, int pixels,
                      int channels) {
  const int padded = ceil_div(channels, 16) * 16;
  for (const int64_t item : grid_stride(int64_t(images) * pixels)) {
    Digits digits{item};
    const int pixel = digits.next(pixels);
    for (int channel = 0; channel < channels; ++channel) {
      const Given value = round_to<Given>(promote(x[item * padded + channel]));
      if (promote(value) * 0 != 0) atomicExch(fault, 1);
      planes[(digits.rest * channels + channel) * pixels + pixel] = value;
    }
  }
}
