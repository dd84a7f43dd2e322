// Scales and shifts each of a sampler's channels, and spreads every `down` x `across` of them over
// a patch of one plane. `affine` has the scales and then the shifts.
#include "common/numbers.cuh"

// The sizes are those of the packed latents, and the steps are between neighbors in them.
struct Packed {
  int64_t channel_step;
  int64_t pixel_step;
  int64_t images;
  int channels;
  int height;
  int width;
  int down;
  int across;
};

template <class Real>
__global__ void unpack_latents(const Real* latents, const double* affine, Real* z, Packed packed) {
  const int64_t image_size = int64_t(packed.channels) * packed.height * packed.width;
  const int patch = packed.down * packed.across;
  for (const int64_t item : grid_stride(packed.images * image_size)) {
    Digits digits{item};
    const int right = digits.next(packed.across), column = digits.next(packed.width);
    const int below = digits.next(packed.down), row = digits.next(packed.height);
    const int channel =
        digits.next(packed.channels / patch) * patch + below * packed.across + right;
    const int64_t pixel = int64_t(row) * packed.width + column;
    const Real value = latents[digits.rest * image_size + channel * packed.channel_step +
                               pixel * packed.pixel_step];
    z[item] = round_to<Real>(widen(value) * affine[channel] + affine[packed.channels + channel]);
  }
}
