// The main loop of a dense matrix times a factor, without tensor cores. A team owns kRows rows of
// the block's tile. Both matrices pass through shared memory, so that loads are coalesced whether
// or not the matrix is transposed.
#pragma once
#include "linalg/products/block_tile.cuh"
#include "linalg/products/row_slice.cuh"

constexpr int kThreads = 128;

template <class Real, int kLanes, int kRows>
struct DenseMainloop {
  using Row = RowSlice<Real, kLanes, 16 / kFullVector<Real>>;
  static constexpr int kTeams = kThreads / kLanes, kBlockRows = kTeams * kRows;
  static constexpr int kTileK = Row::kPanel * sizeof(Real) > 2048 ? 8 : 16;

  struct SharedStorage {
    alignas(16) Real factor[kTileK][Row::kPanel];
    Real matrix[kTileK][kBlockRows + 2];  // Padded against bank conflicts.
  };

  __device__ static int row(int i) { return i * kTeams + threadIdx.x / kLanes; }

  // Calls visit(i, matrix value, panel of the factor's row k, k) for each of the team's rows i and
  // each k. Warps stay converged, so rows past the end of the matrix are visited too, with zeros.
  template <class Element, class Visit>
  __device__ static void run(const BlockTile<Element>& block, const Real* factor,
                             const DenseProduct& shape, Visit visit) {
    SharedStorage& shared = block_shared<SharedStorage>();
    const bool idle = threadIdx.x / kWarpSize * kWarpSize / kLanes >= block.rows;
    for (int begin = block.begin; begin < block.end; begin += kTileK) {
      const int count = min(block.end - begin, kTileK);
      __syncthreads();
      if (block.k_stride == 1)
        load_matrix<true>(shared, block, begin, count);
      else
        load_matrix<false>(shared, block, begin, count);
      const int first = block.panel * Row::kPanel;
      load_factor(shared, factor + int64_t(begin) * shape.width + block.column + first, shape.width,
                  shape.pitch - first, count);
      __syncthreads();
      if (idle) continue;
#pragma unroll 2
      for (int k = 0; k < count; ++k) {
        const Row other = Row::read_whole(shared.factor[k]);
#pragma unroll
        for (int i = 0; i < kRows; ++i) visit(i, shared.matrix[k][row(i)], other, begin + k);
      }
    }
  }

 private:
  // Neighboring threads load neighboring values, and each advances by a constant stride.
  template <bool kAlongRows, class Element>
  __device__ static void load_matrix(SharedStorage& shared, const BlockTile<Element>& block,
                                     int begin, int count) {
    constexpr int kInner = kAlongRows ? kTileK : kBlockRows, kOuter = kTileK * kBlockRows / kInner;
    constexpr int kAcross = kInner < kThreads ? kInner : kThreads, kDown = kThreads / kAcross;
    constexpr int kLoads = ceil_div(kOuter, kDown), kBatch = kLoads < 16 ? kLoads : 16;
    const int inners = kAlongRows ? count : block.rows;
    const int outers = min(kAlongRows ? block.rows : count, kOuter);
    const int64_t step = kAlongRows ? block.row_stride : block.k_stride;
#pragma unroll 1
    for (int inner = threadIdx.x % kAcross; inner < kInner; inner += kAcross)
#pragma unroll 1
      for (int outer = threadIdx.x / kAcross; outer < kOuter; outer += kBatch * kDown) {
        const int left = inner < inners ? ceil_div(outers - outer, kDown) : 0;
        Vector<Element, kBatch> vec;
        if (!block.is_ones) {
          const Element* first = block.values + begin * block.k_stride + outer * step + inner;
          vec = load_vector<kBatch, false>(first, kDown * step, left);
        } else {
#pragma unroll
          for (int i = 0; i < kBatch; ++i) vec.values[i] = i < left;
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int far = outer + i * kDown;
          (kAlongRows ? shared.matrix[inner][far] : shared.matrix[far][inner]) = vec.values[i];
        }
      }
  }

  __device__ static void load_factor(SharedStorage& shared, const Real* first, int64_t width,
                                     int columns, int count) {
    for (int k = threadIdx.x / kLanes; k < count; k += kTeams)
      Row::read(first + k * width, columns).write(shared.factor[k], Row::kPanel);
  }
};
