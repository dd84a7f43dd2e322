// Scales and shifts each channel of a sampler's latents, and unpacks each patch_height x
// patch_width channels into a patch of one plane. `affine` holds the scales, then the shifts.
#include "common/numbers.cuh"

// The sizes and strides of the packed latents.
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
__global__ void unpack_latents(const Real* latents, const double* affine, Real* z, Packed packed) {
  const int64_t image_size = int64_t(packed.channels) * packed.height * packed.width;
  const int patch = packed.patch_height * packed.patch_width;
  for (const int64_t item : grid_stride(packed.images * image_size)) {
    Unravel index{item};
    const int dx = index.next(packed.patch_width), column = index.next(packed.width);
    const int dy = index.next(packed.patch_height), row = index.next(packed.height);
    const int channel = index.next(packed.channels / patch) * patch + dy * packed.patch_width + dx;
    const int64_t pixel = int64_t(row) * packed.width + column;
    const Real value = latents[index.rest * image_size + channel * packed.channel_stride +
                               pixel * packed.pixel_stride];
    z[item] = round_to<Real>(widen(value) * affine[channel] + affine[packed.channels + channel]);
  }
}
