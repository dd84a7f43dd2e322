// Scores every row against every center on the tensor cores, and passes each tile of scores to an
// epilogue, so that the rows x centers matrix is never stored.
//
// A persistent block takes a tile of rows at a time, and loops over the tiles of centers. Its last
// warpgroup is the producer, which copies both into pipelines, one K tile of a few K steps at a
// time. Each consumer multiplies its own rows. If a tile of rows fits in its pipeline, it stays
// there for the whole loop.
#pragma once
#include "common/pipeline.cuh"
#include "kmeans/panels.cuh"

constexpr int kMaxTileSteps = 4;

struct PipelineShape {
  int tile_k_steps;
  int row_stages;
  int center_stages;
  bool ping_pong;  // Allowed only if the pipelines can hold all the K tiles at once.
};

// The scores that a launch computes: by default, those of all rows and all centers.
struct Selection {
  // If not null, only these rows of the panels are scored, and `count` says how many there are.
  const int* rows;
  const uint64_t* count;
  // When rows are too few to fill the GPU, the centers are split into parts of so many tiles, and a
  // block takes one part.
  int splits;
  int split_tiles;

  __device__ static Selection all(const Panels& centers) {
    return {nullptr, nullptr, 1, ceil_div(centers.n_rows, centers.panel_rows)};
  }
  __device__ int n_rows(const Panels& panels) const { return rows ? int(*count) : panels.n_rows; }
  __device__ int split() const { return blockIdx.x % splits; }
  __device__ int first_tile() const { return split() * split_tiles; }
};

// kFixedSteps is 0 for any K. Otherwise it is the number of K steps, which then form a single K
// tile. With so little to multiply, run-time loop bounds would leave the tensor cores idle.
template <int kConsumers, int kAtomsM, int kTileN, int kFixedSteps>
class Mainloop {
 public:
  using Scores = Tile<Half, kAtomsM, kTileN>;
  static constexpr int kBlockRows = kConsumers * kAtomsM * kAtomM;
  static constexpr int kPanels = kBlockRows / kRowPanel;

  __device__ Mainloop(const Panels& rows, const Panels& centers, const PipelineShape& shape,
                      const Selection& selection)
      : rows_(rows),
        centers_(centers),
        picked_(selection.rows),
        n_rows_(selection.n_rows(rows)),
        k_steps_(kFixedSteps ? kFixedSteps : rows.k_steps),
        tile_k_steps_(kFixedSteps ? kFixedSteps : shape.tile_k_steps),
        k_tiles_(ceil_div(k_steps_, tile_k_steps_)),
        row_tiles_(ceil_div<uint32_t>(n_rows_, kBlockRows)),
        first_row_tile_(blockIdx.x / selection.splits),
        row_tile_step_(gridDim.x / selection.splits),
        first_center_tile_(selection.first_tile()),
        center_tiles_(
            min(ceil_div(centers.n_rows, kTileN) - first_center_tile_, selection.split_tiles)),
        rows_resident_(kFixedSteps || k_tiles_ <= shape.row_stages),
        ping_pong_(shape.ping_pong) {
    auto& barriers = block_shared<Barriers>();
    row_pipeline_ = {&barriers.rows, 0, stage_vec8s() * kBlockRows, shape.row_stages};
    center_pipeline_ = {&barriers.centers, row_pipeline_.stage_size * row_pipeline_.stages,
                        stage_vec8s() * kTileN, shape.center_stages};
    if (threadIdx.x == 0) {
      barriers.rows.initialize(kConsumers * kWarpgroupSize,
                               picked_ ? kWarpgroupSize : kProducerThreads);
      barriers.centers.initialize(kConsumers * kWarpgroupSize);
      barriers.ping_pong.initialize();
    }
    __syncthreads();
  }

  // For each of a warpgroup's tiles of rows, calls start(first_row, extras) with those rows' extras
  // in shared memory, then fold(scores, center_tile) for each tile of centers, then finish(). Rows
  // and tiles are counted within the selection.
  template <class Epilogue>
  __device__ void run(Epilogue epilogue) {
    const int warpgroup = warpgroup_index();
    if (warpgroup == kConsumers) {
      release_registers<kProducerRegisters>();
      if (picked_)
        produce<true>();
      else if (threadIdx.x % kWarpgroupSize < kProducerThreads)
        produce<false>();
    } else {
      acquire_registers<kConsumers, kProducerRegisters>();
      consume(warpgroup, epilogue);
    }
  }

 private:
  // Gathering takes the producer as many as the consumers can spare.
  static constexpr int kProducerRegisters = kAtomsM > 1      ? kFewestRegisters
                                            : kConsumers > 2 ? 32
                                                             : 40;

  struct Barriers {
    PipelineBarriers<> rows, centers;
    typename PingPong<kConsumers>::Barriers ping_pong;
  };

  // The last K tile carries the extras too.
  __device__ int stage_vec8s() const { return 2 * tile_k_steps_ + 1; }

  template <bool kGathering>
  __device__ void produce() {
    for (int row_tile = first_row_tile_; row_tile < row_tiles_; row_tile += row_tile_step_)
      for (int center_tile = 0; center_tile < center_tiles_; ++center_tile)
        for (int k_tile = 0; k_tile < k_tiles_; ++k_tile) {
          if (center_tile == 0 || !rows_resident_) {
            if constexpr (kGathering)
              gather_rows(row_tile, k_tile);
            else
              fill<kPanels, kRowPanel>(row_pipeline_, rows_, row_tile, k_tile);
          }
          if (!kGathering || threadIdx.x % kWarpgroupSize < kProducerThreads)
            fill<1, kTileN>(center_pipeline_, centers_, first_center_tile_ + center_tile, k_tile);
        }
  }

  __device__ int first_vec8(int k_tile) const { return 2 * tile_k_steps_ * k_tile; }
  __device__ int vec8s_in(int k_tile) const {
    return k_tile + 1 < k_tiles_ ? 2 * tile_k_steps_ : 2 * k_steps_ + 1 - first_vec8(k_tile);
  }

  // Each thread of the producer copies one picked row of each panel. The last row fills the tile.
  __device__ void gather_rows(int row_tile, int k_tile) {
    static_assert(kRowPanel == kWarpgroupSize);
    __syncwarp();
    Barrier& barrier = row_pipeline_.acquire();
    const int own = threadIdx.x % kWarpgroupSize;
#pragma unroll 1
    for (int panel = 0; panel < kPanels; ++panel) {
      const int row = picked_[min(row_tile * kBlockRows + panel * kRowPanel + own, n_rows_ - 1)];
      const Vec8<Half>* from = &rows_.at(row, first_vec8(k_tile));
      Vec8<Half>* to = row_pipeline_.data() + panel * stage_vec8s() * kRowPanel + own;
#pragma unroll 1
      for (int left = vec8s_in(k_tile); left > 0; --left, from += kRowPanel, to += kRowPanel)
        barrier.copy_vec8(to, from, true);
    }
    barrier.arrive_after_vec8s();
    row_pipeline_.advance();
  }

  template <int kCount, int kPanelRows>
  __device__ void fill(Pipeline<Vec8<Half>>& pipeline, const Panels& panels, int64_t tile,
                       int k_tile) const {
    constexpr int kBatch = 7;  // All of a stage on Turing: three K steps and the extras.
    const int point_vec8s = 2 * k_steps_ + 1, first = first_vec8(k_tile);
    const int bytes = vec8s_in(k_tile) * kPanelRows * sizeof(Vec8<Half>);
    Barrier& barrier = pipeline.acquire();
#pragma unroll
    for (int panel = 0; panel < kCount; ++panel)
      barrier.copy<kProducerThreads, kBatch>(
          pipeline.data() + panel * stage_vec8s() * kPanelRows,
          panels.vec8s + ((tile * kCount + panel) * point_vec8s + first) * kPanelRows, bytes);
    barrier.arrive_after_copies(kCount * bytes);
    pipeline.advance();
  }

  template <class Epilogue>
  __device__ void consume(int consumer, Epilogue& epilogue) {
    const int own_row = consumer * kAtomsM * kAtomM;
    const int own_offset = own_row / kRowPanel * stage_vec8s() * kRowPanel + own_row % kRowPanel;
    PingPong<kConsumers> ping_pong{&block_shared<Barriers>().ping_pong, consumer};
    Scores scores;
    for (int row_tile = first_row_tile_; row_tile < row_tiles_; row_tile += row_tile_step_) {
      const auto first_stage = row_pipeline_;
      for (int center_tile = 0; center_tile < center_tiles_; ++center_tile) {
        if (rows_resident_) row_pipeline_ = first_stage;
        const auto with_extras = [&](const Vec8<Half>* extras) {
          if (center_tile > 0) return;
          epilogue.start(row_tile * kBlockRows + own_row, extras);
          fence_async_proxy();  // The stage's next bulk copy could overtake those reads.
        };
        multiply(scores, ping_pong, own_offset, center_tile, with_extras);
        epilogue.fold(scores, center_tile);
      }
      epilogue.finish();
    }
  }

  template <class WithExtras>
  __device__ void multiply(Scores& scores, PingPong<kConsumers>& ping_pong, int own_offset,
                           int center_tile, WithExtras with_extras) {
    int row_stage = 0, center_stage = 0;
    const auto release = [&] {
      center_pipeline_.release_operands(center_stage);
      if (!rows_resident_ || center_tile + 1 == center_tiles_)
        row_pipeline_.release_operands(row_stage);
    };
    for (int done = 0; done < k_steps_; done += tile_k_steps_) {
      if (!rows_resident_ || center_tile == 0) {
        row_pipeline_.wait();
        if (picked_) fence_async_proxy();  // For what copy_vec8() wrote.
      }
      center_pipeline_.wait();
      const int k_steps = min(tile_k_steps_, k_steps_ - done);
      const bool last = done + k_steps == k_steps_;
      if (done == 0 && ping_pong_) ping_pong.wait();
      multiply_k_tile(scores, row_pipeline_.offset() + own_offset, center_pipeline_.offset(),
                      k_steps + last, done > 0, last);
      if (last && ping_pong_) ping_pong.pass();
      if (last) with_extras(row_pipeline_.data() + own_offset + 2 * k_steps * kRowPanel);
      if (kAsynchronousProducts && done > 0) {
        scores.template wait<1>();
        release();
      }
      row_stage = row_pipeline_.stage, center_stage = center_pipeline_.stage;
      if (!kAsynchronousProducts) release();
      row_pipeline_.advance();
      center_pipeline_.advance();
    }
    scores.wait();
    if (kAsynchronousProducts) release();
  }

  // ptxas keeps wgmma asynchronous only in straight-line code, so there each length gets its own
  // branch.
  template <int kLength = (kFixedSteps ? kFixedSteps : kMaxTileSteps) + 1>
  __device__ static void multiply_k_tile(Scores& scores, int x, int c, int length, bool keep,
                                         bool ends_with_extras) {
    if constexpr (kAsynchronousProducts && kFixedSteps == 0 && kLength > 1)
      if (length < kLength)
        return multiply_k_tile<kLength - 1>(scores, x, c, length, keep, ends_with_extras);
    scores.begin();
#pragma unroll
    for (int step = 0; step < kLength; ++step) {
      const int steps = kAsynchronousProducts ? kLength : length;
      if (step > 0 && step >= steps) break;
      const bool extras = ends_with_extras && step + 1 == steps;
      scores.multiply({x + 2 * step * kRowPanel, extras ? 0 : kRowPanel},
                      {c + 2 * step * kTileN, extras ? 0 : kTileN}, keep || step > 0);
    }
    scores.commit();
  }

  const Panels rows_, centers_;
  const int* const picked_;
  const int n_rows_, k_steps_, tile_k_steps_, k_tiles_;
  const int row_tiles_, first_row_tile_, row_tile_step_, first_center_tile_, center_tiles_;
  const bool rows_resident_, ping_pong_;
  Pipeline<Vec8<Half>> row_pipeline_, center_pipeline_;
};

// Calls visit(column) for each of this lane's scores in row i that is at most `limit`. It collects
// the signs of the differences in a word, and then visits the few that are set.
template <class Scores, class Visit>
__device__ inline void for_scores_up_to(Scores& scores, int i, float limit, Visit visit) {
  constexpr int kWord = Scores::kColumns < 32 ? Scores::kColumns : 32;
#pragma unroll
  for (int first = 0; first < Scores::kColumns; first += kWord) {
    uint32_t above = ~0u;
#pragma unroll
    for (int j = first + kWord - 1; j >= first; --j)
      above = __funnelshift_l(__float_as_int(limit - scores(i, j)), above, 1);
    for (uint32_t low = ~above; low; low &= low - 1) visit(Scores::column(first + __ffs(low) - 1));
  }
}
