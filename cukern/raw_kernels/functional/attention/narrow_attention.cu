// Attention for 16-bit heads whose sizes are multiples of 8, up to kTileN. It reads them in place,
// with no packing.
//
// A block takes kTokens queries at a time. The last warpgroup is the producer, which copies tiles
// of keys and values into a pipeline, as swizzled lines. Each consumer keeps 64 queries in its
// registers. With heads this narrow the softmax takes about as long as the products, so the two
// overlap: a tile's scores are issued together with the values of the tile before, and the
// consumers ping-pong.
#include "common/pipeline.cuh"
#include "common/vectors.cuh"
#include "functional/attention/heads.cuh"
#include "functional/attention/softmax.cuh"

template <class Real, int kTileN>
class NarrowAttention {
 public:
  __device__ NarrowAttention(const Heads& heads, int stages)
      : heads_(heads),
        query_tiles_(ceil_div(heads.queries, kTokens)),
        pipeline_{&block_shared<Barriers>().pipeline, 0, kTileN / 8 * kTokens, stages},
        ping_pong_{&block_shared<Barriers>().ping_pong, warpgroup_index()} {
    if (threadIdx.x == 0) {
      pipeline_.barriers->initialize(kConsumers * kWarpgroupSize, kWarpgroupSize);
      ping_pong_.barriers->initialize();
    }
    __syncthreads();
  }

  __device__ void run(const Real* query, const Real* key, const Real* value, Real* output) {
    if (ping_pong_.consumer == kConsumers) {
      release_registers<kProducerRegisters>();
      for (uint32_t tile = blockIdx.x; tile < tiles(); tile += gridDim.x)
        load(tile / query_tiles_, key, value);
    } else {
      acquire_registers<kConsumers, kProducerRegisters>();
      read_queries(blockIdx.x, query);
      for (uint32_t tile = blockIdx.x; tile < tiles(); tile += gridDim.x)
        attend(tile, query, output);
    }
  }

 private:
  using Scores = Tile<Real, 1, kTokens>;
  using Accumulators = Tile<Real, 1, kTileN>;

  static constexpr int kProducerRegisters = 40;
  static constexpr int kQuerySteps = kTileN / kAtomK, kKeySteps = kTokens / kAtomK;
  // A stage holds a line for each token's first 64 columns, then one for each token's next 64.
  static constexpr int kColumnVec8s = kTokens * kLineVec8s;

  struct Barriers {
    PipelineBarriers<> pipeline;
    PingPong<kConsumers>::Barriers ping_pong;
  };

  __device__ uint32_t tiles() const { return heads_.count * query_tiles_; }

  __device__ void load(int64_t head, const Real* key, const Real* value) {
    for (int first = 0; first - kTokens < heads_.keys; first += kTokens) {
      if (first < heads_.keys) fill(key, heads_.head_dim, head, first);
      if (first > 0) fill(value, heads_.value_dim, head, first - kTokens);
    }
  }

  // Tokens and columns that do not exist become zeros.
  __device__ void fill(const Real* tokens, int dim, int64_t head, int first) {
    constexpr int kAtOnce = kWarpgroupSize / kLineVec8s;
    const int own = threadIdx.x % kWarpgroupSize, column = own % kLineVec8s * 8;
    const int token = first + own / kLineVec8s;
    const Real* from = tokens + (head * heads_.keys + token) * dim + column;
    auto* to = (Vec8<Real>*)dynamic_shared() + swizzle(pipeline_.offset() + own);
    Barrier& barrier = pipeline_.acquire();
    constexpr int kBlocks = kTileN / 64;
    barrier.copy_vec8s<kTokens / kAtOnce * kBlocks>([&](int item) {
      const int done = item / kBlocks * kAtOnce, block = item % kBlocks;
      return Vec8Copy{to + done * kLineVec8s + block * kColumnVec8s,
                      from + item / kBlocks * int64_t(kAtOnce * dim) + 64 * block,
                      token + done < heads_.keys && column + 64 * block < dim};
    });
    barrier.arrive_after_vec8s();
    pipeline_.advance();
  }

  // Calls visit(i, j, address, count) for each pair of the thread's columns j in its rows i, in a
  // tensor with `dim` values for each query. `count` is positive if the pair exists.
  template <class Value, class Visit>
  __device__ void for_pairs(uint32_t tile, Value* tensor, int dim, Visit visit) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int query =
          tile % query_tiles_ * kTokens + ping_pong_.consumer * kAtomM + Accumulators::row(i);
      const int count = tile < tiles() && query < heads_.queries ? dim : 0;
      Value* row = tensor + (int64_t(tile / query_tiles_) * heads_.queries + query) * dim;
#pragma unroll
      for (int j = 0; j < Accumulators::kColumns; j += 2)
        visit(i, j, row + Accumulators::column(j), count - 4 * j);
    }
  }

  __device__ void read_queries(uint32_t tile, const Real* query) {
    for_pairs(tile, query, heads_.head_dim, [&](int i, int j, const Real* pair, int count) {
      queries_[j / 4].pairs[j % 4 + i] = count > 0 ? *(const uint32_t*)pair : 0;
    });
  }

  __device__ void attend(uint32_t tile, const Real* query, Real* output) {
    RunningSoftmax softmax(heads_.scale);
    Scores scores;
    Accumulators total;
    scores.clear(), total.clear();
    int key_stage = issue_scores(scores);
    scores.wait();
    pipeline_.release_operands(key_stage);
    softmax.update(scores, heads_.keys);
    round_weights<Real>(scores, weights_);
    for (int left = heads_.keys - kTokens; left > 0; left -= kTokens) {
      ping_pong_.wait();
      key_stage = issue_scores(scores);
      const int value_stage = issue_values(total);
      ping_pong_.pass();
      scores.wait_before_other();
      pipeline_.release_operands(key_stage);
      softmax.update(scores, left);
      total.wait();
      pipeline_.release_operands(value_stage);
      softmax.rescale(total);
      round_weights<Real>(scores, weights_);
    }
    const int value_stage = issue_values(total);
    total.wait();
    pipeline_.release_operands(value_stage);
    read_queries(tile + gridDim.x, query);
    softmax.divide(total);
    for_pairs(tile, output, heads_.value_dim, [&](int i, int j, Real* pair, int count) {
      if (count > 0) *(uint32_t*)pair = round_pair(Real{}, total(i, j), total(i, j + 1));
    });
  }

  __device__ int issue_scores(Scores& scores) {
    return issue<kQuerySteps>(scores, [&](int step, int first) {
      const int vec8 = first + step / 4 * kColumnVec8s + step % 4 * 2;
      const Operand keys{vec8, 1, 8 * kLineVec8s, kAtomM * kLineVec8s, true};
      scores.multiply(queries_[step], keys, step > 0);
    });
  }

  __device__ int issue_values(Accumulators& total) {
    return issue<kKeySteps>(total, [&](int step, int first) {
      total.add(weights_[step], {first + step * kAtomK * kLineVec8s, kColumnVec8s});
    });
  }

  // Issues the K steps of a product with the next stage, and returns that stage.
  template <int kSteps, class Products, class Step>
  __device__ int issue(Products& products, Step multiply) {
    const int stage = pipeline_.stage;
    pipeline_.wait();
    fence_async_proxy();
    products.begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) multiply(step, pipeline_.offset());
    products.commit();
    pipeline_.advance();
    return stage;
  }

  const Heads& heads_;
  const uint32_t query_tiles_;
  Pipeline<Vec8<Real>> pipeline_;
  PingPong<kConsumers> ping_pong_;
  Fragment queries_[kQuerySteps], weights_[kKeySteps];
};

template <class Real, int kTileN>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    narrow_attention(const Real* query, const Real* key, const Real* value, Real* output,
                     Heads heads, int stages) {
  NarrowAttention<Real, kTileN>(heads, stages).run(query, key, value, output);
}
