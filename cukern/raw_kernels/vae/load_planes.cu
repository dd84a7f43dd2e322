// Makes a channels-last frame from a caller's planes or from another such frame, through a 1 x 1
// convolution if there is a weight. A thread makes 8 channels of a pixel. It sets `fault` if a
// value is not finite.
#include "common/vectors.cuh"
#include "vae/planes.cuh"

template <class Given, class Source, class Real>
__global__ void load_planes(const Given* x, const Source* weight, const Source* bias, Real* y,
                            int* fault, int frame, int frames, Planes planes, bool channels_last) {
  const int channels = planes.channels, padded = ceil_div(channels, 16) * 16;
  for (const int64_t item : grid_stride(int64_t(planes.images) * (padded / 8) * planes.pixels())) {
    Unravel index{item};
    const int pixel = index.next(planes.pixels()), first = 8 * index.next(padded / 8);
    const int64_t place = (index.rest * planes.pixels() + pixel) * padded;
    float sums[8] = {};
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      if (first + k >= channels) continue;
      const auto own =
          promote(x[channels_last ? place + first + k
                                  : planes.offset(index.rest, frame, frames, pixel, first + k)]);
      if (own * 0 != 0) atomicExch(fault, 1);
      sums[k] = weight ? promote(bias[first + k]) : own;
    }
    // Only latents have a weight, and they have no patches.
    const Given* from =
        x + (channels_last ? place : planes.offset(index.rest, frame, frames, pixel, 0));
    const int64_t stride = channels_last ? 1 : int64_t(frames) * planes.pixels();
#pragma unroll 4
    for (int channel = 0; channel < (weight ? channels : 0); ++channel) {
      const float value = promote(from[channel * stride]);
#pragma unroll
      for (int k = 0; k < 8; ++k)
        if (first + k < channels)
          sums[k] += value * float(promote(weight[(first + k) * channels + channel]));
    }
    store_vector<true>(y + place + first, 1, 8,
                       round_vector<Real, 8>([&](int k) { return sums[k]; }));
  }
}
