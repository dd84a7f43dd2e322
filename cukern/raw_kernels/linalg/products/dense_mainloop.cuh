// Walks a strip of a dense matrix beside a factor, by plain arithmetic. A team owns kRows rows of
// the strip. Both matrices pass through shared memory, so that either may be read along any axis.
#pragma once
#include "linalg/products/block_tile.cuh"
#include "linalg/products/row_slice.cuh"

constexpr int kWalkThreads = 128;

template <class Real, int kLanes, int kRows>
struct DenseWalk {
  using Row = Share<Real, kLanes, 16 / kFullVector<Real>>;
  static constexpr int kTeams = kWalkThreads / kLanes, kBlockRows = kTeams * kRows;
  static constexpr int kDepth = Row::kPanel * sizeof(Real) > 2048 ? 8 : 16;

  struct Stage {
    alignas(16) Real factor[kDepth][Row::kPanel];
    Real matrix[kDepth][kBlockRows + 2];  // Padded against bank conflicts.
  };

  __device__ static int row(int i) { return i * kTeams + threadIdx.x / kLanes; }

  // Calls visit(i, value, panel of the factor's row, its depth) for each of the team's rows, at
  // each depth. Warps stay together, so rows past the strip's last come too, with zeros.
  template <class Element, class Visit>
  __device__ static void run(const Strip<Element>& strip, const Real* factor,
                             const DenseProduct& shape, Visit visit) {
    Stage& stage = block_shared<Stage>();
    const bool idle = threadIdx.x / kWarpSize * kWarpSize / kLanes >= strip.rows;
    for (int begin = strip.begin; begin < strip.end; begin += kDepth) {
      const int count = min(strip.end - begin, kDepth);
      __syncthreads();
      if (strip.depth_step == 1)
        load_matrix<true>(stage, strip, begin, count);
      else
        load_matrix<false>(stage, strip, begin, count);
      const int first = strip.panel * Row::kPanel;
      load_factor(stage, factor + int64_t(begin) * shape.width + strip.column + first, shape.width,
                  shape.pitch - first, count);
      __syncthreads();
      if (idle) continue;
#pragma unroll 2
      for (int k = 0; k < count; ++k) {
        const Row other = Row::read_whole(stage.factor[k]);
#pragma unroll
        for (int i = 0; i < kRows; ++i) visit(i, stage.matrix[k][row(i)], other, begin + k);
      }
    }
  }

 private:
  // Neighboring threads load neighboring values, and each moves on by a constant step.
  template <bool kAlongRows, class Element>
  __device__ static void load_matrix(Stage& stage, const Strip<Element>& strip, int begin,
                                     int count) {
    constexpr int kInner = kAlongRows ? kDepth : kBlockRows, kOuter = kDepth * kBlockRows / kInner;
    constexpr int kAcross = kInner < kWalkThreads ? kInner : kWalkThreads,
                  kDown = kWalkThreads / kAcross;
    constexpr int kLoads = ceil_div(kOuter, kDown), kBatch = kLoads < 16 ? kLoads : 16;
    const int inners = kAlongRows ? count : strip.rows;
    const int outers = min(kAlongRows ? strip.rows : count, kOuter);
    const int64_t step = kAlongRows ? strip.row_step : strip.depth_step;
#pragma unroll 1
    for (int inner = threadIdx.x % kAcross; inner < kInner; inner += kAcross)
#pragma unroll 1
      for (int outer = threadIdx.x / kAcross; outer < kOuter; outer += kBatch * kDown) {
        const int left = inner < inners ? ceil_div(outers - outer, kDown) : 0;
        Vector<Element, kBatch> run;
        if (!strip.is_ones) {
          const Element* first = strip.values + begin * strip.depth_step + outer * step + inner;
          run = read_run<kBatch, false>(first, kDown * step, left);
        } else {
#pragma unroll
          for (int i = 0; i < kBatch; ++i) run.values[i] = i < left;
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int far = outer + i * kDown;
          (kAlongRows ? stage.matrix[inner][far] : stage.matrix[far][inner]) = run.values[i];
        }
      }
  }

  __device__ static void load_factor(Stage& stage, const Real* first, int64_t width, int columns,
                                     int count) {
    for (int k = threadIdx.x / kLanes; k < count; k += kTeams)
      Row::read(first + k * width, columns).write(stage.factor[k], Row::kPanel);
  }
};
