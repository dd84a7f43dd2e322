// softmax(scale * Q K^T) V on the tensor cores, with an online softmax, so that no score is stored.
//
// A block takes kTokens queries and a panel of kTileN value columns at a time, and loops over tiles
// of kTokens keys. Wider values take several panels, each of which computes the scores again. The
// last warpgroup is the producer, which copies the output of pack_heads.cu into two pipelines. Each
// consumer has 64 of the queries, which stay in shared memory for the whole loop if they fit.
//
// Without setmaxnreg, the widest panel leaves no registers for a producer. The consumers then make
// the copies themselves, kStepsAhead steps before they need them.
#include "common/output_tile.cuh"
#include "common/panels.cuh"
#include "common/pipeline.cuh"
#include "functional/attention/heads.cuh"
#include "functional/attention/softmax.cuh"

struct Stages {
  int for_queries;
  int for_keys;  // And for the values, which follow each tile of keys.
};

// Tensor cores truncate as they accumulate. With kSegmented, each tile of keys starts from zero and
// is added to the total with rounding, which very long sequences need. A float32 product does so
// anyway.
template <class Real, int kTileN, bool kSegmented, bool kHasProducer>
class Attention {
 public:
  __device__ Attention(const uint16_t* packed, const Heads& heads, const Stages& stages)
      : packed_(packed),
        heads_(heads),
        k_chunks_(max(ceil_div(heads.head_dim, kChunkK<Real> * kLeastChunks), 1) * kLeastChunks),
        query_tiles_(ceil_div(heads.queries, kTokens)),
        key_tiles_(ceil_div(heads.keys, kTokens)),
        panels_(ceil_div(heads.value_dim, kTileN)),
        queries_resident_(k_chunks_ <= kStageChunks * stages.for_queries) {
    auto& barriers = block_shared<Barriers>();
    query_pipeline_ = {&barriers.queries, 0, kStageSize, stages.for_queries};
    key_pipeline_ = {&barriers.keys, kStageSize * stages.for_queries, kStageSize, stages.for_keys};
    if (threadIdx.x == 0) {
      barriers.queries.initialize(kConsumers * kWarpgroupSize, kCopiers);
      barriers.keys.initialize(kConsumers * kWarpgroupSize, kCopiers);
    }
    __syncthreads();
  }

  __device__ void run(Real* output) {
    const int warpgroup = warpgroup_index();
    // With no keys, there is nothing to load.
    loading_ = {query_pipeline_, key_pipeline_, key_tiles_ ? blockIdx.x : tiles()};
    if (kHasProducer && warpgroup == kConsumers) {
      release_registers<kProducerRegisters>();
      if (threadIdx.x % kWarpgroupSize < kCopiers)
        while (loading_.tile < tiles()) load_step();
    } else {
      if constexpr (kHasProducer) acquire_registers<kConsumers, kProducerRegisters>();
#pragma unroll 1
      for (int step = 0; step < kStepsAhead; ++step) load_ahead();
      for (uint32_t tile = blockIdx.x; tile < tiles(); tile += gridDim.x)
        attend(tile, warpgroup, output);
    }
  }

 private:
  using Shared = Vec8<MmaType<Real>>;
  using Scores = Tile<MmaType<Real>, 1, kTokens>;
  using Output = OutputTile<Real, 1, kTileN>;
  using Accumulators = typename Output::Accumulators;

  static constexpr int kProducerRegisters = 40, kStepsAhead = 2;
  static constexpr int kCopiers =
      kHasProducer || kProducerThreads == 1 ? kProducerThreads : kConsumers * kWarpgroupSize;
  static constexpr bool kIsLate = kReleasesLate<Real> && kHasProducer;
  // A stage holds kStageChunks K chunks of a tile of queries or keys, or the values of kStageKeys
  // keys.
  static constexpr int kStageChunks = kTileN == 64 && !kIsFloat32<Real> ? 2 : kLineChunks,
                       kStageVec8s = kStageChunks * 2 * kTokens;
  static constexpr int kValueChunks = kIsFloat32<Real> ? kLineChunks : kStageVec8s / (2 * kTileN);
  static constexpr int kStageKeys = kValueChunks * kChunkK<Real>;
  static constexpr int kValueStages = kTokens / kStageKeys;
  // float32 queries and keys are padded to whole lines.
  static constexpr int kLeastChunks = kIsFloat32<Real> ? kLineChunks : 1;
  // In float32, a stage's scales follow.
  using Packed = Panel<kIsFloat32<Real>>;
  static constexpr int kStageSize = kStageVec8s + Packed::scales_size(kTokens);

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

  // What is to be copied next. A tile of keys takes a step for each stage of its K, and then one
  // for each stage of its values.
  struct Loading {
    Pipeline<Shared> query_pipeline, key_pipeline;
    uint32_t tile;
    int key_tile, step;
    const Shared *query, *key, *value;
  };

  __device__ void load_step() {
    const Panel<false> of_queries{kTokens, 1, k_chunks_};
    const Packed of_keys{kTokens, 1, k_chunks_}, of_values{kTileN, 1, kValueChunks};
    Loading& at = loading_;
    if (at.key_tile == 0 && at.step == 0) {
      const auto [query_tile, panel, head] = task(at.tile);
      const Shared* queries = (const Shared*)packed_;
      const Shared* keys = queries + of_queries.packed_size(heads_.count * query_tiles_);
      const Shared* values = keys + of_keys.packed_size(heads_.count * key_tiles_);
      at.query = queries + (head * query_tiles_ + query_tile) * of_queries.size();
      at.key = keys + head * key_tiles_ * of_keys.size();
      at.value = values + (head * panels_ + panel) * key_tiles_ * kValueStages * of_values.size();
    }
    if (const int k_chunk = at.step * kStageChunks; k_chunk < k_chunks_) {
      // Consumers copy whole stages, which takes fewer instructions. The values follow any excess.
      const int count = kHasProducer ? min(kStageChunks, k_chunks_ - k_chunk) : kStageChunks;
      if (at.key_tile == 0 || !queries_resident_)
        fill(at.query_pipeline, at.query, of_queries, k_chunk, count);
      fill(at.key_pipeline, at.key, of_keys, k_chunk, count);
    } else {
      fill(at.key_pipeline, at.value, of_values, 0, kValueChunks);
      at.value += of_values.size();
    }
    if (++at.step < ceil_div(k_chunks_, kStageChunks) + kValueStages) return;
    at.step = 0, at.key += of_keys.size();
    if (++at.key_tile == key_tiles_) at.key_tile = 0, at.tile += gridDim.x;
  }

  // A consumer calls this before each of its steps.
  __device__ void load_ahead() {
    if constexpr (kHasProducer) return;
    if (threadIdx.x < kCopiers && loading_.tile < tiles()) load_step();
    __syncwarp();
  }

  // Copies `count` K chunks of a panel, from `k_chunk` on.
  template <bool kScaled>
  __device__ static void fill(Pipeline<Shared>& pipeline, const Shared* panel,
                              Panel<kScaled> layout, int k_chunk, int count) {
    const int bytes = count * layout.chunk_size() * sizeof(Shared);
    const int scale_bytes = layout.scales_size(layout.width) * sizeof(Shared);
    Barrier& barrier = pipeline.acquire();
    barrier.copy<kCopiers>(pipeline.data(), panel + layout.chunk(k_chunk), bytes);
    if constexpr (kScaled)
      barrier.copy<kCopiers>(pipeline.data() + kStageVec8s, panel + layout.scales(k_chunk),
                             scale_bytes);
    barrier.arrive_after_copies(bytes + scale_bytes);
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

  // Computes Q K^T for one tile of keys.
  __device__ void score(Scores& scores, int consumer, int key_tile) {
    int query_stage = 0, key_stage = 0;
    const auto release = [&] {
      if (!kIsLate) fence_async_proxy();  // Bulk copies could overtake the reads.
      key_pipeline_.release(key_stage);
      if (!queries_resident_ || key_tile + 1 == key_tiles_) query_pipeline_.release(query_stage);
    };
    const auto rows = [](int first) {
      return [=](int k_chunk) { return Operand{first + k_chunk * 2 * kTokens, kTokens}; };
    };
    int k_chunk = 0;
    do {
      load_ahead();
      if (!queries_resident_ || key_tile == 0) query_pipeline_.wait();
      key_pipeline_.wait();
      const LineScales<kTokens> scales{{key_pipeline_.offset() + kStageVec8s}};
      const auto queries = rows(query_pipeline_.offset() + consumer * kAtomM);
      const auto keys = rows(key_pipeline_.offset());
      if constexpr (kIsFloat32<Real>) {
        const auto read = [&](int) { return read_chunks<0, kLineChunks>(queries, 0, scales); };
        add_in_passes<1, false, kTileN / 2>(scores, 0, read, keys, scales,
                                            scales.small().has_gaps());
        add_small_products(scores, queries, scales, packed_);
      } else {
        multiply_up_to<Real, kStageChunks>(scores, k_chunks_ - k_chunk, queries, keys, scales,
                                           true);
      }
      if (kIsLate && k_chunk > 0) {
        scores.template wait<1>();
        release();
      }
      query_stage = query_pipeline_.stage, key_stage = key_pipeline_.stage;
      if (!kIsLate) release();
      query_pipeline_.advance(), key_pipeline_.advance();
    } while ((k_chunk += kStageChunks) < k_chunks_);
    scores.wait();
    if (kIsLate) release();
  }

  __device__ Operand value_chunk(int k_chunk) const {
    return {key_pipeline_.offset() + k_chunk * 2 * kTileN, kTileN};
  }

  // Accumulates the softmax weights, from registers, times a tile of values.
  __device__ void add_values(Accumulators& acc, Scores& weights) {
    if constexpr (kIsFloat32<Real>)
      add_split_values(acc, weights);
    else
      add_rounded_values(acc, weights);
  }

  __device__ void add_split_values(Accumulators& acc, Scores& weights) {
#pragma unroll
    for (int stage = 0; stage < kValueStages; ++stage) {
      const LineScales<kTileN> scales{{key_pipeline_.offset() + kStageVec8s}};
      key_pipeline_.wait();
      const auto weight = [&](int i, int j) { return weights(i, 2 * kLineChunks * stage + j); };
      const auto read = [&](int) {
        RowValues<kLineChunks> rows;
#pragma unroll
        for (int item = 0; item < 4 * kLineChunks; ++item) {
          const int i = item % 2, j = item / 2;
          rows.values[i][j] = weight(i, j) * scales.of_k(j / 2).values[j % 2];
        }
        return rows;
      };
      const SmallValues& small = scales.small();
      add_in_passes<1, false, kTokens / 2>(
          acc, 0, read, [&](int k_chunk) { return value_chunk(k_chunk); }, scales,
          small.has_gaps());
      small.add_to(acc, packed_, small.marks, 0, [&](int i, int k) {
        float own = 0;  // Indexing by k would move the weights out of their registers.
#pragma unroll
        for (int j = 0; j < 2 * kLineChunks; ++j) own += weight(i, j) * (j == k / 8 * 2 + k % 2);
        return __shfl_sync(kWholeWarp, own, k % 8 / 2, 4);
      });
      key_pipeline_.release_for_bulk_copy(key_pipeline_.stage);
      key_pipeline_.advance();
    }
  }

  __device__ void add_rounded_values(Accumulators& acc, Scores& weights) {
    constexpr int kSteps = kTokens / kAtomK, kStageSteps = kStageKeys / kAtomK;
    Fragment fragments[kSteps];
    round_weights<Real>(weights, fragments);
    int used_stage = 0;
#pragma unroll
    for (int stage = 0; stage < kValueStages; ++stage) {
      load_ahead();
      key_pipeline_.wait();
      acc.begin();
#pragma unroll
      for (int step = 0; step < kStageSteps; ++step)
        acc.multiply(fragments[stage * kStageSteps + step], value_chunk(step), true);
      acc.commit();
      if (kIsLate && stage > 0) {
        acc.template wait<1>();
        key_pipeline_.release(used_stage);
      }
      used_stage = key_pipeline_.stage;
      if (!kIsLate) key_pipeline_.release_for_bulk_copy(used_stage);
      key_pipeline_.advance();
    }
    acc.wait();
    if (kIsLate) key_pipeline_.release(used_stage);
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

  const uint16_t* const packed_;
  const Heads& heads_;
  const int k_chunks_;
  const uint32_t query_tiles_;
  const int key_tiles_;
  const uint32_t panels_;
  const bool queries_resident_;
  Pipeline<Shared> query_pipeline_, key_pipeline_;
  Loading loading_;
};

template <class Real, int kTileN, bool kSegmented, bool kHasProducer>
__global__ void __launch_bounds__((kConsumers + kHasProducer) * kWarpgroupSize, 1)
    attention(const uint16_t* packed, Real* output, Heads heads, Stages stages) {
  Attention<Real, kTileN, kSegmented, kHasProducer>(packed, heads, stages).run(output);
}
