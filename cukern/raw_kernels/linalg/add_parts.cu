// Finishes a convolution that was split: adds its parts in order, then the bias. The result
// has `width` channels for each output, `channel_step` apart. Only a step of 1 may have vectors.
#include "common/vectors.cuh"

template <class Real, int kLength>
__global__ void add_parts(const float* partials, const Real* bias, Real* y, int outputs,
                          int64_t part_size, int width, int channel_stride, int parts) {
  for (const int64_t item : grid_stride(int64_t(outputs) * width / kLength)) {
    const int64_t first = item * kLength;
    Vector<float, kLength> sums{};
#pragma unroll 8
    for (int part = 0; part < parts; ++part) {
      const auto vec = load_vector<kLength, true>(partials + part * part_size + first, 1, kLength);
#pragma unroll
      for (int i = 0; i < kLength; ++i) sums.values[i] += vec.values[i];
    }
    const int channel = (kLength > 1 ? first : first / channel_stride) % width;
    const auto shift = load_vector<kLength, true>(bias ? bias + channel : bias, 1, bias != nullptr);
    const auto total = [&](int i) { return sums.values[i] + promote(shift.values[i]); };
    store_vector<true>(y + first, 1, kLength, round_vector<Real, kLength>(total));
  }
}
