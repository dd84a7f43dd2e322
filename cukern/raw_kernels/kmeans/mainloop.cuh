// Scores every row against every center on the tensor cores, and hands each tile of scores to an
// epilogue, so that the rows x centers matrix is never stored.
//
// A block takes a tile of rows at a time and walks over the tiles of centers. Its last warpgroup
// copies both into rings, in chunks of a few steps; each of the others multiplies its own rows.
// Rows that fit their ring stay there for the whole walk.
#pragma once
#include "common/pipeline.cuh"
#include "kmeans/panels.cuh"

constexpr int kMaxChunkSteps = 4;

struct Pipeline {
  int chunk_steps;
  int row_slots;
  int center_slots;
  bool ping_pong;  // Only if the rings can hold all the chunks of a tile.
};

// kSteps is 0 for any depth. Otherwise it is the rows' depth, taken as one chunk: there is little
// to multiply then, and constants spare the bookkeeping that would leave the tensor cores idle.
template <int kConsumers, int kSlabs, int kWidth, int kSteps>
class Sweep {
 public:
  using Scores = Tile<Half, kSlabs, kWidth>;
  static constexpr int kBlockRows = kConsumers * kSlabs * kSlabRows;
  static constexpr int kPanels = kBlockRows / kRowPanel;

  __device__ Sweep(const Panels& rows, const Panels& centers, const Pipeline& pipeline)
      : rows_(rows),
        centers_(centers),
        steps_(kSteps ? kSteps : rows.steps),
        chunk_steps_(kSteps ? kSteps : pipeline.chunk_steps),
        chunks_(ceil_div(steps_, chunk_steps_)),
        row_tiles_(ceil_div<uint32_t>(rows.n_rows, kBlockRows)),
        center_tiles_(ceil_div(centers.n_rows, kWidth)),
        rows_stay_(kSteps || chunks_ <= pipeline.row_slots),
        ping_pong_(pipeline.ping_pong) {
    auto& barriers = block_shared<Barriers>();
    row_ring_ = {&barriers.rows, 0, slot_vec8s() * kBlockRows, pipeline.row_slots};
    center_ring_ = {&barriers.centers, row_ring_.slot_size * row_ring_.slots, slot_vec8s() * kWidth,
                    pipeline.center_slots};
    if (threadIdx.x == 0) {
      barriers.rows.initialize(kConsumers * kWarpgroupSize);
      barriers.centers.initialize(kConsumers * kWarpgroupSize);
      barriers.turns.initialize();
    }
    __syncthreads();
  }

  // For each of a warpgroup's tiles of rows, calls start(first_row, extras) with those rows' extras
  // in shared memory, then fold(scores, center_tile) for each tile of centers, then finish().
  template <class Epilogue>
  __device__ void run(Epilogue epilogue) {
    const int warpgroup = warpgroup_index();
    if (warpgroup == kConsumers) {
      give_up_registers();
      if (threadIdx.x % kWarpgroupSize < kProducerThreads) load();
    } else {
      take_registers<kConsumers>();
      read(warpgroup, epilogue);
    }
  }

 private:
  struct Barriers {
    RingBarriers rows, centers;
    typename PingPong<kConsumers>::Barriers turns;
  };

  // The last chunk carries the extras too.
  __device__ int slot_vec8s() const { return 2 * chunk_steps_ + 1; }

  __device__ void load() {
    for (int row_tile = blockIdx.x; row_tile < row_tiles_; row_tile += gridDim.x)
      for (int center_tile = 0; center_tile < center_tiles_; ++center_tile)
        for (int chunk = 0; chunk < chunks_; ++chunk) {
          if (center_tile == 0 || !rows_stay_)
            fill<kPanels, kRowPanel>(row_ring_, rows_, row_tile, chunk);
          fill<1, kWidth>(center_ring_, centers_, center_tile, chunk);
        }
  }

  template <int kCount, int kPanelRows>
  __device__ void fill(Ring<Vec8<Half>>& ring, const Panels& panels, int64_t tile,
                       int chunk) const {
    const int depth = 2 * steps_ + 1, first = 2 * chunk_steps_ * chunk;
    const int bytes =
        (chunk + 1 < chunks_ ? 2 * chunk_steps_ : depth - first) * kPanelRows * sizeof(Vec8<Half>);
    Barrier& barrier = ring.claim();
#pragma unroll
    for (int panel = 0; panel < kCount; ++panel)
      barrier.copy(ring.data() + panel * slot_vec8s() * kPanelRows,
                   panels.vec8s + ((tile * kCount + panel) * depth + first) * kPanelRows, bytes);
    barrier.arrive_after_copies(kCount * bytes);
    ring.advance();
  }

  template <class Epilogue>
  __device__ void read(int consumer, Epilogue& epilogue) {
    const int own_row = consumer * kSlabs * kSlabRows;
    const int own_offset = own_row / kRowPanel * slot_vec8s() * kRowPanel + own_row % kRowPanel;
    PingPong<kConsumers> turns{&block_shared<Barriers>().turns, consumer};
    Scores scores;
    for (int row_tile = blockIdx.x; row_tile < row_tiles_; row_tile += gridDim.x) {
      const auto first_chunk = row_ring_;
      for (int center_tile = 0; center_tile < center_tiles_; ++center_tile) {
        if (rows_stay_) row_ring_ = first_chunk;
        const auto with_extras = [&](const Vec8<Half>* extras) {
          if (center_tile == 0) epilogue.start(row_tile * kBlockRows + own_row, extras);
        };
        multiply(scores, turns, own_offset, center_tile, with_extras);
        epilogue.fold(scores, center_tile);
      }
      epilogue.finish();
    }
  }

  // A chunk's slots are released one chunk late, so that the tensor cores always have work queued.
  template <class WithExtras>
  __device__ void multiply(Scores& scores, PingPong<kConsumers>& turns, int own_offset,
                           int center_tile, WithExtras with_extras) {
    int row_slot = 0, center_slot = 0;
    const auto release = [&] {
      center_ring_.release(center_slot);
      if (!rows_stay_ || center_tile + 1 == center_tiles_) row_ring_.release(row_slot);
    };
    for (int done = 0; done < steps_; done += chunk_steps_) {
      if (!rows_stay_ || center_tile == 0) row_ring_.await();
      center_ring_.await();
      const int steps = min(chunk_steps_, steps_ - done);
      const bool last = done + steps == steps_;
      if (done == 0 && ping_pong_) turns.await();
      multiply_chunk(scores, row_ring_.offset() + own_offset, center_ring_.offset(), steps + last,
                     done > 0, last);
      if (last && ping_pong_) turns.pass();
      if (last) with_extras(row_ring_.data() + own_offset + 2 * steps * kRowPanel);
      if (done > 0) {
        scores.template wait<1>();
        release();
      }
      row_slot = row_ring_.slot, center_slot = center_ring_.slot;
      row_ring_.advance();
      center_ring_.advance();
    }
    scores.wait();
    release();
  }

  // ptxas keeps wgmma asynchronous only in straight-line code, so each length gets its own branch.
  template <int kLength = (kSteps ? kSteps : kMaxChunkSteps) + 1>
  __device__ static void multiply_chunk(Scores& scores, int x, int c, int length, bool keep,
                                        bool ends_with_extras) {
    if constexpr (kSteps == 0 && kLength > 1)
      if (length < kLength)
        return multiply_chunk<kLength - 1>(scores, x, c, length, keep, ends_with_extras);
    scores.begin();
#pragma unroll
    for (int step = 0; step < kLength; ++step) {
      const bool extras = ends_with_extras && step + 1 == kLength;
      scores.multiply({x + 2 * step * kRowPanel, extras ? 0 : kRowPanel},
                      {c + 2 * step * kWidth, extras ? 0 : kWidth}, keep || step > 0);
    }
    scores.commit();
  }

  const Panels rows_, centers_;
  const int steps_, chunk_steps_, chunks_, row_tiles_, center_tiles_;
  const bool rows_stay_, ping_pong_;
  Ring<Vec8<Half>> row_ring_, center_ring_;
};
