// Converts NCHW latents into a decoder's first channels-last image, through a 1 x 1 convolution if
// there is a weight. A thread makes 8 channels of a pixel. It sets `fault` if a latent is not
// finite.
#include "common/vectors.cuh"

template <class Given, class Source, class Real>
__global__ void load_latents(const Given* z, const Source* weight, const Source* bias, Real* x,
                             int* fault, int images, int pixels, int channels) {
  const int padded = ceil_div(channels, 16) * 16;
  for (const int64_t item : grid_stride(int64_t(images) * (padded / 8) * pixels)) {
    Unravel index{item};
    const int pixel = index.next(pixels), first = 8 * index.next(padded / 8);
    const auto latent = [&](int channel) {
      return promote(z[(index.rest * channels + channel) * pixels + pixel]);
    };
    float sums[8] = {};
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      if (first + k >= channels) continue;
      const auto own = latent(first + k);
      if (own * 0 != 0) atomicExch(fault, 1);
      sums[k] = weight ? promote(bias[first + k]) : own;
    }
#pragma unroll 4
    for (int channel = 0; channel < (weight ? channels : 0); ++channel) {
      const float value = latent(channel);
#pragma unroll
      for (int k = 0; k < 8; ++k)
        if (first + k < channels)
          sums[k] += value * float(promote(weight[(first + k) * channels + channel]));
    }
    store_vector<true>(x + (index.rest * pixels + pixel) * padded + first, 1, 8,
                       round_vector<Real, 8>([&](int k) { return sums[k]; }));
  }
}
