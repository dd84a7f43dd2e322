// Converts a decoder's last image to NCHW, and sets `fault` if a value is not finite.
#include "common/numbers.cuh"

template <class Real, class Given>
__global__ void store_image(const Real* x, Given* planes, int* fault, int images, int pixels,
                            int channels) {
  const int padded = ceil_div(channels, 16) * 16;
  for (const int64_t item : grid_stride(int64_t(images) * pixels)) {
    Unravel index{item};
    const int pixel = index.next(pixels);
    for (int channel = 0; channel < channels; ++channel) {
      const Given value = round_to<Given>(promote(x[item * padded + channel]));
      if (promote(value) * 0 != 0) atomicExch(fault, 1);
      planes[(index.rest * channels + channel) * pixels + pixel] = value;
    }
  }
}
