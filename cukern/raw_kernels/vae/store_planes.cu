// Clamps some channels of a channels-last frame, and stores them in a caller's planes. A thread
// takes up to 8 channels of a pixel. It sets `fault` if a value is not finite.
#include "common/numbers.cuh"
#include "vae/planes.cuh"

template <class Real, class Given>
__global__ void store_planes(const Real* x, Given* y, int* fault, int frame, int frames,
                             Planes planes, int padded, int first_channel, float least,
                             float most) {
  const int bundles = ceil_div(planes.channels, 8);
  for (const int64_t item : grid_stride(int64_t(planes.images) * bundles * planes.pixels())) {
    Unravel index{item};
    const int pixel = index.next(planes.pixels()), first = 8 * index.next(bundles);
    const Real* from = x + (index.rest * planes.pixels() + pixel) * padded + first_channel;
    for (int channel = first; channel < min(first + 8, planes.channels); ++channel) {
      const float value = promote(from[channel]);
      const Given stored = round_to<Given>(value < least ? least : value > most ? most : value);
      if (value * 0 + promote(stored) * 0 != 0) atomicExch(fault, 1);
      y[planes.offset(index.rest, frame, frames, pixel, channel)] = stored;
    }
  }
}
