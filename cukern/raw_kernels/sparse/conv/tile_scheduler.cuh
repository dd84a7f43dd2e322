// The scheduler of a sparse convolution: one warp reads the tap masks, and queues work items for
// the block's producers and consumers.
//
// Finding a tile's rows takes a chain of dependent loads. One warp does that well ahead, and passes
// the results through a ring, so that nothing else waits for global memory to learn an address.
#pragma once
#include "common/pipeline.cuh"
#include "sparse/maps/tiled_map.cuh"

constexpr int kConsumers = 2;
constexpr int kMaxItems = 16;

// A task is a tile of outputs, a panel of filters and a part of the stages. A stage is one line of
// channels for one tap.
struct Work {
  int taps;
  int tiles;
  int panels;  // In all groups.
  int parts;
  int lines;  // For each tap.
  // Tensor cores truncate their sums, so float32 ones are emptied into the output at every multiple
  // of this many stages. Skipped stages count too, so a voxel's sum does not depend on its tile.
  int segment_stages;
  int items;
  int slots;
  bool panel_by_panel;  // Or tile by tile.
};

enum Action { kMultiply, kStore, kStop };

struct alignas(16) Step {
  int action;
  int panel;
  union {
    struct {
      int tap, consumers, first_line, end_line;
    } multiply;
    struct {
      int part, is_first, is_last;
    } store;
  };
};

// The rows are the inputs of the consumers that multiply, or the outputs to store.
template <int kRows>
struct WorkItem {
  Step step;
  int rows[kRows];
};

template <int kRows>
using ItemRing = Ring<WorkItem<kRows>, kMaxItems>;

template <int kRows>
struct Planner {
  const int* rows;
  const int* masks;
  const int* turns;  // The bands, in the order in which to take them.
  const Work& work;
  ItemRing<kRows> ring;
  const BandLayout layout{work.taps};

  // Each lane arrives for its copies, and the first for the step too.
  static constexpr int kArrivals = kWarpSize + 1;

  // Tasks differ in length, so after its first a block takes whichever is next. `taken` counts
  // those from zero, and may be null if there are none.
  __device__ void run(int* taken) {
    const int tasks = work.tiles * work.panels * work.parts;
    for (int task = blockIdx.x; task < tasks;) {
      plan(task);
      if (lane_index() == 0) task = taken ? gridDim.x + atomicAdd(taken, 1) : tasks;
      task = __shfl_sync(kWholeWarp, task, 0);
    }
    send({kStop}, rows, 0);
  }

  __device__ void plan(uint32_t task) {
    constexpr int kBandTiles = kBandRows / kRows;
    const int part = task % work.parts;
    task /= work.parts;
    const int panel = work.panel_by_panel ? task / work.tiles : task % work.panels;
    const int tile = work.panel_by_panel ? task % work.tiles : task / work.panels;
    const int band = turns[tile / kBandTiles], place = tile % kBandTiles * kRows;
    const int64_t stages = work.taps * work.lines;
    const int first = stages * part / work.parts, end = stages * (part + 1) / work.parts;
    for (int from = first; from < end; from += work.segment_stages) {
      const int to = min(from + work.segment_stages, end);
      plan_stages(band, place, panel, from, to);
      Step step{kStore, panel};
      step.store = {part, from == first, to == end};
      send(step, rows + layout.outputs(band) + place, 3);
    }
  }

  __device__ void plan_stages(int band, int place, int panel, int from, int to) {
    const int word_stages = kWordTaps * work.lines;
    for (int word = from / word_stages; word <= (to - 1) / word_stages; ++word) {
      const int* own = masks + layout.mask(band, word, place);
      constexpr int kSlabs = kBandSlabs * kRows / kBandRows / kConsumers;
      const uint32_t upper = own[0] | own[kSlabs - 1], lower = own[kSlabs] | own[2 * kSlabs - 1];
      for (uint32_t left = upper | lower; left; left &= left - 1) {
        const int bit = __ffs(left) - 1, tap = word * kWordTaps + bit;
        const int consumers = (upper >> bit & 1) | (lower >> bit & 1) << 1, done = tap * work.lines;
        const Step step{
            kMultiply, panel, {{tap, consumers, max(from - done, 0), min(to - done, work.lines)}}};
        if (step.multiply.first_line < step.multiply.end_line)
          send(step, rows + layout.rows(band, tap) + place, consumers);
      }
    }
  }

  __device__ void send(const Step& step, const int* from, int consumers) {
    Barrier& barrier = ring.claim();
    WorkItem<kRows>& item = *ring.data();
#pragma unroll
    for (int done = 0; done < kRows; done += 4 * kWarpSize) {
      const int at = done + 4 * lane_index();
      if (consumers >> at / (kRows / kConsumers) & 1)
        barrier.copy_vec8(item.rows + at, from + at, true);
    }
    barrier.arrive_after_vec8s();
    if (lane_index() == 0) item.step = step, barrier.arrive();
    ring.advance();
  }
};
