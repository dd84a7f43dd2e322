// The divergence of own * other^T from a dense matrix, in float64 on the tensor cores. A block
// takes a tile of rows and a range of columns for one member of the stack, and writes its sum. A
// null matrix stands for zeros, and NaN for a value that is left out.
#include "common/float64_tile.cuh"
#include "common/reduce.cuh"
#include "common/vectors.cuh"
#include "linalg/products/block_tile.cuh"
#include "nmf/divergence.cuh"

constexpr int kThreads = 256, kTileM = 16 * kThreads / kWarpSize, kTileN = 32;
// The components that are in shared memory at a time.
constexpr int kTileK = 64;
using Model = Float64Tile<kTileN>;

struct Transposed {
  double values[kTileK][Model::kPitch];
};

// Sixteen copies of the powers would not fit the instruction cache.
__device__ __noinline__ double any_divergence(double x, double model, double beta,
                                              double least_base) {
  return divergence(x, model, beta, least_base);
}

// Multiplies this warp's rows of `own` by `count` rows of `other`. Both start at the member.
__device__ inline Model multiply(const double* const (&own)[2], const double* other, int count,
                                 int width, int pitch) {
  auto& tile = block_shared<Transposed>().values;
  Model model;
  for (int first = 0; first < pitch; first += kTileK) {
    const int components = min(pitch - first, kTileK), column = threadIdx.x / 8;
    __syncthreads();
#pragma unroll 4
    for (int k = threadIdx.x % 8; k < ceil_div(components, 8) * 8; k += 8)
      tile[k][column] =
          column < count && k < components ? other[int64_t(column) * width + first + k] : 0;
    __syncthreads();
#pragma unroll 2
    for (int k = 0; k < components; k += 8) {
      const int at = k + threadIdx.x % 4 * 2;
      const auto upper = load_vector<2, true>(own[0] + first + at, 1, components - at),
                 lower = load_vector<2, true>(own[1] + first + at, 1, components - at);
      model.add({{upper.values[0], upper.values[1]}, {lower.values[0], lower.values[1]}}, tile[k]);
    }
  }
  return model;
}

template <class Element>
__global__ void __launch_bounds__(kThreads, 2)
    dense_divergence(const Element* matrix, const double* own, const double* other, double* sums,
                     DenseProduct shape, double beta, double least_base) {
  const auto block = BlockTile<Element>::find(matrix, nullptr, shape, kTileM);
  const int first_row = threadIdx.x / kWarpSize * 16 + lane_index() / 4;
  const auto own_row = [&](int row) {
    return own + (block.first_row + min(row, block.rows - 1)) * shape.width + block.column;
  };
  const double* const own_rows[2] = {own_row(first_row), own_row(first_row + 8)};

  double sum = 0;
  for (int begin = block.begin; begin < block.end; begin += kTileN) {
    // An item is one of the thread's accumulators, in the order [group of 8 columns][row][2].
    const auto row = [&](int item) { return first_row + item / 2 % 2 * 8; };
    const auto column = [&](int item) { return item / 4 * 8 + threadIdx.x % 4 * 2 + item % 2; };
    const auto exists = [&](int item) {
      return row(item) < block.rows && column(item) < block.end - begin;
    };
    Element x[kTileN / 2];
#pragma unroll
    for (int item = 0; item < kTileN / 2; ++item)
      x[item] = matrix && exists(item)
                    ? block.values[row(item) * block.row_stride + begin + column(item)]
                    : 0;
    const Model model = multiply(own_rows, other + int64_t(begin) * shape.width + block.column,
                                 block.end - begin, shape.width, shape.pitch);
    const auto add = [&](auto term) {
#pragma unroll
      for (int item = 0; item < kTileN / 2; ++item)
        if (exists(item) && x[item] == x[item])
          sum += term(x[item], model.acc[item / 4][item / 2 % 2][item % 2]);
    };
    if (beta == 2)
      add([](double x, double model) { return divergence(x, model, 2.0, 0.0); });
    else
      add([&](double x, double model) { return any_divergence(x, model, beta, least_base); });
  }
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
