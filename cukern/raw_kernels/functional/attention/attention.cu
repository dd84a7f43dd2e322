// softmax(scale * Q K^T) V on the tensor cores, with an online softmax, so that no score is stored.
//
// A block takes kTokens queries and a panel of kTileN value columns at a time, and loops over tiles
// of kTokens keys. Wider values take several panels, each of which computes the scores again. The
// last warpgroup is the producer, which copies the output of pack_heads.cu into two pipelines. Each
// consumer has 64 of the queries, which stay in shared memory for the whole loop if they fit.
#include "common/output_tile.cuh"
#include "common/pipeline.cuh"
#include "functional/attention/heads.cuh"
#include "functional/attention/softmax.cuh"

struct Stages {
  int for_queries;
  int for_keys;  // And for the values, which follow each tile of keys.
};

// Tensor cores truncate as they accumulate. With kSegmented, each tile of keys starts from zero and
// is added to the total with rounding, which float32 and very long sequences need.
template <class Real, int kTileN, bool kSegmented>
class Attention {
 public:
  __device__ Attention(const Heads& heads, const Stages& stages)
      : heads_(heads),
        k_chunks_(max(ceil_div(heads.head_dim, kChunkK<Real>), 1)),
        query_tiles_(ceil_div(heads.queries, kTokens)),
        key_tiles_(ceil_div(heads.keys, kTokens)),
        panels_(ceil_div(heads.value_dim, kTileN)),
        queries_resident_(k_chunks_ <= kStageChunks * stages.for_queries) {
    auto& barriers = block_shared<Barriers>();
    query_pipeline_ = {&barriers.queries, 0, kStageVec8s, stages.for_queries};
    key_pipeline_ = {&barriers.keys, kStageVec8s * stages.for_queries, kStageVec8s,
                     stages.for_keys};
    if (threadIdx.x == 0) {
      barriers.queries.initialize(kConsumers * kWarpgroupSize);
      barriers.keys.initialize(kConsumers * kWarpgroupSize);
    }
    __syncthreads();
  }

  __device__ void run(const uint16_t* packed, Real* output) {
    const int warpgroup = warpgroup_index();
    if (warpgroup == kConsumers) {
      release_registers<kProducerRegisters>();
      if (threadIdx.x % kWarpgroupSize < kProducerThreads) load((const Shared*)packed);
    } else {
      acquire_registers<kConsumers, kProducerRegisters>();
      for (uint32_t tile = blockIdx.x; tile < tiles(); tile += gridDim.x)
        attend(tile, warpgroup, output);
    }
  }

 private:
  using Shared = Vec8<MmaType<Real>>;
  using Scores = Tile<MmaType<Real>, 1, kTokens>;
  using Output = OutputTile<Real, 1, kTileN>;
  using Accumulators = typename Output::Accumulators;

  static constexpr int kProducerRegisters = 40;
  // A stage holds kStageChunks K chunks of a tile of queries or keys, or the values of kStageKeys
  // keys.
  static constexpr int kStageChunks = kTileN == 64 ? 2 : 4,
                       kStageVec8s = kStageChunks * 2 * kTokens;
  static constexpr int kStageKeys = kStageVec8s / (2 * kTileN) * kChunkK<Real>;
  static constexpr int kValueStages = kTokens / kStageKeys;

  struct Barriers {
    PipelineBarriers<> queries, keys;
  };

  // Queries vary fastest, so that blocks that run together read the same keys and values.
  struct Task {
    uint32_t query_tile, panel;
    int64_t head;
  };

  __device__ uint32_t tiles() const { return heads_.count * panels_ * query_tiles_; }

  __device__ Task task(uint32_t tile) const {
    return {tile % query_tiles_, tile / query_tiles_ % panels_, tile / query_tiles_ / panels_};
  }

  __device__ void load(const Shared* queries) {
    const int64_t tile_vec8s = int64_t(k_chunks_) * 2 * kTokens;
    const Shared* keys = queries + heads_.count * query_tiles_ * tile_vec8s;
    const Shared* values = keys + heads_.count * key_tiles_ * tile_vec8s;
    for (uint32_t tile = blockIdx.x; tile < tiles(); tile += gridDim.x) {
      const auto [query_tile, panel, head] = task(tile);
      const Shared* query = queries + (head * query_tiles_ + query_tile) * tile_vec8s;
      const Shared* key = keys + head * key_tiles_ * tile_vec8s;
      const Shared* value =
          values + (head * panels_ + panel) * key_tiles_ * kValueStages * kStageVec8s;
      for (int key_tile = 0; key_tile < key_tiles_; ++key_tile) {
        for (int k_chunk = 0; k_chunk < k_chunks_; k_chunk += kStageChunks) {
          const int vec8s = min(kStageChunks, k_chunks_ - k_chunk) * 2 * kTokens;
          if (key_tile == 0 || !queries_resident_)
            fill(query_pipeline_, query + k_chunk * 2 * kTokens, vec8s);
          fill(key_pipeline_, key, vec8s);
          key += vec8s;
        }
#pragma unroll 1
        for (int stage = 0; stage < kValueStages; ++stage, value += kStageVec8s)
          fill(key_pipeline_, value, kStageVec8s);
      }
    }
  }

  __device__ static void fill(Pipeline<Shared>& pipeline, const Shared* from, int vec8s) {
    Barrier& barrier = pipeline.acquire();
    barrier.copy(pipeline.data(), from, vec8s * sizeof(Shared));
    barrier.arrive_after_copies(vec8s * sizeof(Shared));
    pipeline.advance();
  }

  __device__ void attend(uint32_t tile, int consumer, Real* output) {
    const auto first_stage = query_pipeline_;
    RunningSoftmax softmax(heads_.scale);
    Accumulators total;
    total.clear();
    for (int key_tile = 0; key_tile < key_tiles_; ++key_tile) {
      if (queries_resident_) query_pipeline_ = first_stage;
      Scores scores;
      scores.clear();
      score(scores, consumer, key_tile);
      softmax.update(scores, heads_.keys - key_tile * kTokens);
      if constexpr (kSegmented) {
        Accumulators acc;
        acc.clear();
        add_values(acc, scores);
#pragma unroll
        for (int item = 0; item < 2 * Accumulators::kColumns; ++item) {
          const int i = item % 2, j = item / 2;
          total(i, j) = total(i, j) * softmax.correction[i] + acc(i, j);
        }
      } else {
        softmax.rescale(total);
        add_values(total, scores);
      }
    }
    softmax.divide(total);
    find_output_tile(task(tile), consumer).store(total, output);
  }

  // Computes Q K^T for one tile of keys. Stages are released one K tile late, so that the tensor
  // cores always have work queued.
  __device__ void score(Scores& scores, int consumer, int key_tile) {
    int query_stage = 0, key_stage = 0;
    const auto release = [&] {
      key_pipeline_.release(key_stage);
      if (!queries_resident_ || key_tile + 1 == key_tiles_) query_pipeline_.release(query_stage);
    };
    const auto rows = [](int first) {
      return [=](int k_chunk) { return Operand{first + k_chunk * 2 * kTokens, kTokens}; };
    };
    int k_chunk = 0;
    do {
      if (!queries_resident_ || key_tile == 0) query_pipeline_.wait();
      key_pipeline_.wait();
      multiply_up_to<Real, kStageChunks>(scores, k_chunks_ - k_chunk,
                                         rows(query_pipeline_.offset() + consumer * kAtomM),
                                         rows(key_pipeline_.offset()), true);
      if (k_chunk > 0) {
        scores.template wait<1>();
        release();
      }
      query_stage = query_pipeline_.stage, key_stage = key_pipeline_.stage;
      query_pipeline_.advance(), key_pipeline_.advance();
    } while ((k_chunk += kStageChunks) < k_chunks_);
    scores.wait();
    release();
  }

  // Accumulates the softmax weights, from registers, times a tile of values.
  __device__ void add_values(Accumulators& acc, Scores& weights) {
    constexpr int kSteps = kTokens / kAtomK, kStageSteps = kStageKeys / kAtomK;
    Fragments<Real, kSteps> fragments;
#pragma unroll
    for (int pair = 0; pair < 4 * kSteps; ++pair)
      fragments.set(pair / 4, 0, pair % 4, weights(pair % 2, pair / 2 * 2),
                    weights(pair % 2, pair / 2 * 2 + 1));
    int used_stage = 0;
#pragma unroll
    for (int stage = 0; stage < kValueStages; ++stage) {
      key_pipeline_.wait();
      acc.begin();
#pragma unroll
      for (int step = stage * kStageSteps; step < (stage + 1) * kStageSteps; ++step) {
        constexpr int kGap = kIsFloat32<Real> ? 2 * kTileN : kTileN;
        const int first = key_pipeline_.offset() + step % kStageSteps * 2 * kGap;
        const auto values = [&](int, Part part) { return Operand{first + part * kTileN, kGap}; };
        fragments.template multiply<kLargeFirst>(acc, step, values);
      }
      acc.commit();
      if (stage > 0) {
        acc.template wait<1>();
        key_pipeline_.release(used_stage);
      }
      used_stage = key_pipeline_.stage;
      key_pipeline_.advance();
    }
    acc.wait();
    key_pipeline_.release(used_stage);
  }

  __device__ Output find_output_tile(const Task& task, int consumer) const {
    const int first = task.panel * kTileN, dim = heads_.value_dim;
    Output output_tile{first, dim - first, 1, dim % Output::kLength == 0};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int query = task.query_tile * kTokens + consumer * kAtomM + Accumulators::row(i);
      const int64_t row = (heads_.first + task.head) * heads_.queries + query;
      output_tile.offsets[i] = query < heads_.queries ? row * dim : kNowhere;
    }
    return output_tile;
  }

  const Heads& heads_;
  const int k_chunks_;
  const uint32_t query_tiles_;
  const int key_tiles_;
  const uint32_t panels_;
  const bool queries_resident_;
  Pipeline<Shared> query_pipeline_, key_pipeline_;
};

template <class Real, int kTileN, bool kSegmented>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    attention(const uint16_t* packed, Real* output, Heads heads, Stages stages) {
  Attention<Real, kTileN, kSegmented>(heads, stages).run(packed, output);
}
