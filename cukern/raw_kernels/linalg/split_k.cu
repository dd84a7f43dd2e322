// The reduction that ends split-K. Slices are added in a fixed order, so results repeat. The three
// kernels share one loop, and differ in their layout, their accumulator and their epilogue.
#include "common/activation.cuh"

// Sums slices begin, begin + step, ... of a vector whose slices lie `stride` values apart.
template <class Accumulator, int kLength, int kUnroll, class Partial>
__device__ inline Vector<Accumulator, kLength> sum_slices(const Partial* first, int64_t stride,
                                                          int slices, int begin = 0, int step = 1) {
  Vector<Accumulator, kLength> sums{};
#pragma unroll kUnroll
  for (int slice = begin; slice < slices; slice += step) {
    const auto vec = *(const Vector<Partial, kLength>*)(first + slice * stride);
#pragma unroll
    for (int i = 0; i < kLength; ++i)
      if constexpr (sizeof(Accumulator) == 8)
        sums.values[i] += widen(vec.values[i]);
      else
        sums.values[i] += vec.values[i];
  }
  return sums;
}

// For a convolution: sums in float32, then adds the bias and activates. Each output has `width`
// channels, `channel_stride` apart. kLength must be 1 unless that stride is 1.
template <class Real, int kLength>
__global__ void reduce_conv(const float* partials, const Real* bias, const float* affine, int relu,
                            Real* y, int outputs, int width, int channel_stride, int split_k) {
  const Activation<float> activation{affine, bool(relu)};
  const int64_t slice_size = int64_t(outputs) * width;
  for (const int64_t item : grid_stride(slice_size / kLength)) {
    const int64_t first = item * kLength;
    const auto sums = sum_slices<float, kLength, 8>(partials + first, slice_size, split_k);
    const int channel = (kLength > 1 ? first : first / channel_stride) % width;
    const auto shift = load_vector<kLength, true>(bias ? bias + channel : bias, 1, bias != nullptr);
    const auto total = [&](int i) {
      return activation(sums.values[i] + promote(shift.values[i]), activation.of(channel + i));
    };
    store_vector<true>(y + first, 1, kLength, round_vector<Real, kLength>(total));
  }
}

// For a matrix times a factor: sums in float64, with `lanes` lanes for each vector of the result.
// `partials` is [slice][row], or with `starts`, each row's own number of slices one after another.
// They hold `width` of the columns of `total`, from `first_column` on.
template <class Real>
__global__ void reduce_product(const Real* partials, const int64_t* starts, Real* total,
                               int64_t rows, int total_width, int first_column, int width,
                               int split_k, int lanes) {
  constexpr int kVector = kFullVector<Real>;
  const int vectors = width / kVector, teams = kWarpSize / lanes, lane = lane_index() / teams;
  const int64_t thread = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64_t item = thread / kWarpSize * teams + lane_index() % teams, items = rows * vectors;
  int64_t first = item, stride = items;
  if (item >= items) {
    first = split_k = 0;
  } else if (starts) {
    const int64_t row = item / vectors;
    first = starts[row] * vectors + item % vectors, stride = vectors;
    split_k = starts[row + 1] - starts[row];
  }
  auto sums = sum_slices<double, kVector, 8>(partials + first * kVector, stride * kVector, split_k,
                                             lane, lanes);
  for (int distance = teams; distance < kWarpSize; distance *= 2)
#pragma unroll
    for (double& sum : sums.values) sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  if (lane != 0 || item >= items) return;
  if (width < total_width) total += item / vectors * (total_width - width) + first_column;
  ((Vector<Real, kVector>*)total)[item] =
      round_vector<Real, kVector>([&](int k) { return sums.values[k]; });
}

// For a parameter's gradient: sums in float64, and drops the padding. A slice has `lines` of
// `pitch` values, of which the first `length` count.
template <class Real, class Partial>
__global__ void reduce_gradient(const Partial* partials, Real* gradient, int64_t lines, int length,
                                int pitch, int split_k) {
  for (const int64_t item : grid_stride(lines * length)) {
    const Partial* first = partials + item / length * pitch + item % length;
    Partial total;
    narrow(sum_slices<double, 1, 16>(first, lines * pitch, split_k).values[0], total);
    gradient[item] = round_to<Real>(total);
  }
}
