// Converts between a sampler's latents and a VAE's. The former are scaled and shifted in each
// channel, and hold each patch of a plane in patch_height x patch_width channels. `affine` has the
// scales that undo that, then the shifts.
#include "common/numbers.cuh"

// The sizes and strides of the sampler's latents.
struct Packed {
  int64_t channel_stride;
  int64_t pixel_stride;
  int64_t images;
  int channels;
  int height;
  int width;
  int patch_height;
  int patch_width;
};

template <class Real>
__global__ void rescale_latents(const Real* x, const double* affine, Real* y, Packed packed,
                                bool packs) {
  const int64_t image_size = int64_t(packed.channels) * packed.height * packed.width;
  const int patch = packed.patch_height * packed.patch_width;
  for (const int64_t item : grid_stride(packed.images * image_size)) {
    Unravel index{item};
    const int dx = index.next(packed.patch_width), column = index.next(packed.width);
    const int dy = index.next(packed.patch_height), row = index.next(packed.height);
    const int channel = index.next(packed.channels / patch) * patch + dy * packed.patch_width + dx;
    const int64_t pixel = int64_t(row) * packed.width + column;
    const int64_t at =
        index.rest * image_size + channel * packed.channel_stride + pixel * packed.pixel_stride;
    const double scale = affine[channel], shift = affine[packed.channels + channel];
    if (packs)
      y[at] = round_to<Real>((widen(x[item]) - shift) / scale);
    else
      y[item] = round_to<Real>(widen(x[at]) * scale + shift);
  }
}
