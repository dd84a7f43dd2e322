// A stable sort of a short list in one launch. If `values` is null, an item's value is its
// position.
//
// A block builds a binary search tree of its own kShare keys, and looks up every other key in it.
// That counts the keys in each gap between its own, and a scan of those counts gives its keys'
// final positions.
#include "common/reduce.cuh"

constexpr int kLevels = 8, kGaps = 1 << kLevels, kShare = kGaps - 1;
constexpr int kThreads = 1024;

// Own keys are stored as 2 key + 1, so that a tie with another key can be broken either way.
struct Tree {
  int own[kGaps];
  int nodes[kGaps];  // The children of node n are 2 n and 2 n + 1, from node 1 on.
  int gaps[kGaps];
};

__global__ void __launch_bounds__(kThreads)
    rank_keys(const int* keys, const int* values, int* sorted_values, int items) {
  const int first = blockIdx.x * kShare, end = min(first + kShare, items), at = first + threadIdx.x;
  if (first >= items) return;
  Tree& tree = block_shared<Tree>();
  const int own = at < end ? 2 * keys[at] + 1 : 0x7fffffff;
  if (threadIdx.x < kGaps) tree.own[threadIdx.x] = own, tree.gaps[threadIdx.x] = 0;
  __syncthreads();

  int rank = 0;
  if (threadIdx.x < kShare) {
#pragma unroll 15
    for (int other = 0; other < kShare; ++other)
      rank += tree.own[other] - (other < threadIdx.x) < own;
    tree.nodes[(kGaps + rank + 1) >> __ffs(rank + 1)] = own;
  }
  __syncthreads();

  constexpr int kBatch = 8;
  const int others = items - (end - first);
  for (int done = threadIdx.x; done < others; done += kBatch * kThreads) {
    int dropped[kBatch], nodes[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int other = min(done + i * kThreads, others - 1), is_later = other >= first;
      dropped[i] = 2 * (keys[other + is_later * (end - first)] + is_later), nodes[i] = 1;
    }
#pragma unroll
    for (int step = 0; step < kLevels * kBatch; ++step) {
      int& node = nodes[step % kBatch];
      node = 2 * node + (tree.nodes[node] < dropped[step % kBatch]);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (done + i * kThreads < others) atomicAdd(tree.gaps + nodes[i] - kGaps, 1);
  }
  __syncthreads();

  const int in_gap = threadIdx.x < kGaps ? tree.gaps[threadIdx.x] : 0;
  const int lower = scan_block(in_gap).before + in_gap;
  if (threadIdx.x < kGaps) tree.gaps[threadIdx.x] = lower;
  __syncthreads();
  if (at < end) sorted_values[tree.gaps[rank] + rank] = values ? values[at] : at;
}
