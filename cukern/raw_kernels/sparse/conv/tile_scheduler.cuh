// The scheduler of a sparse convolution: one warp reads the tap masks, and queues work items for
// the block's producers and consumers.
//
// Finding a tile's rows takes a chain of dependent loads. The scheduler does that well ahead, and
// passes the results through a pipeline, so that no other warp waits on global memory for an
// address.
#pragma once
#include "common/pipeline.cuh"
#include "sparse/maps/tiled_map.cuh"

constexpr int kConsumers = 2;
constexpr int kMaxItems = 16;

// A task is a tile of outputs, a panel of filters and a slice of K. A K tile is one line of
// channels of one tap.
struct Schedule {
  int taps;
  int panels;  // In all groups.
  int split_k;
  int serial_slices;  // In float32, one task may take this many in turn instead (see slices.cuh).
  int lines;          // For each tap.
  int items;
  int stages;
  bool panel_by_panel;  // Or tile by tile.
};

enum Action { kMultiply, kStore, kStop };

struct alignas(16) Command {
  int action;
  int panel;
  union {
    struct {
      int tap, consumers, first_line, end_line;
    } multiply;
    int slice;  // To store.
  };
};

// `rows` has the input rows to gather for kMultiply, and the output rows for kStore.
template <int kRows>
struct WorkItem {
  Command command;
  int rows[kRows];
};

using ItemPipeline = Pipeline<FourRows, kMaxItems>;

template <int kRows>
constexpr int kItemVec8s = sizeof(WorkItem<kRows>) / sizeof(FourRows);

template <int kRows>
__device__ inline WorkItem<kRows>& work_item(const ItemPipeline& pipeline) {
  return *(WorkItem<kRows>*)pipeline.data();
}

template <int kRows>
struct TileScheduler {
  static constexpr int kTilesPerMapTile = kMapTileRows / kRows;

  const int* rows;
  const int* masks;
  const int* tile_order;  // The map tiles, in the order in which to take them.
  int outputs;
  const Schedule& schedule;
  ItemPipeline pipeline;
  const int tiles = ceil_div(outputs, kMapTileRows) * kTilesPerMapTile;
  const MapLayout layout{schedule.taps};

  // Each lane arrives for its copies, and lane 0 once more for the command.
  static constexpr int kArrivals = kWarpSize + 1;

  // Tasks differ in length, so after its first one, a block takes the next from a global counter.
  // `taken` is that counter. It starts at zero, and may be null if there are no more tasks than
  // blocks.
  __device__ void run(int* taken) {
    const int tasks = tiles * schedule.panels * schedule.split_k;
    for (int task = blockIdx.x; task < tasks;) {
      schedule_task(task);
      if (lane_index() == 0) task = taken ? gridDim.x + atomicAdd(taken, 1) : tasks;
      task = __shfl_sync(kWholeWarp, task, 0);
    }
    send({kStop}, rows, 0);
  }

  __device__ void schedule_task(uint32_t task) {
    const int first_slice = task % schedule.split_k;
    task /= schedule.split_k;
    const int panel = schedule.panel_by_panel ? task / tiles : task % schedule.panels;
    const int tile = schedule.panel_by_panel ? task % tiles : task / schedule.panels;
    const int map_tile = tile_order[tile / kTilesPerMapTile],
              place = tile % kTilesPerMapTile * kRows;
    const int64_t k_tiles = schedule.taps * schedule.lines;
    const int slices = schedule.split_k * schedule.serial_slices;
#pragma unroll 1
    for (int slice = first_slice; slice < first_slice + schedule.serial_slices; ++slice) {
      schedule_k_tiles(map_tile, place, panel, k_tiles * slice / slices,
                       k_tiles * (slice + 1) / slices);
      Command command{kStore, panel};
      command.slice = slice;
      send(command, rows + layout.outputs(map_tile) + place, 3);
    }
  }

  __device__ void schedule_k_tiles(int map_tile, int place, int panel, int from, int to) {
    const int word_k_tiles = kWordTaps * schedule.lines;
    for (int word = from / word_k_tiles; word <= (to - 1) / word_k_tiles; ++word) {
      const int* own = masks + layout.mask(map_tile, word, place);
      constexpr int kAtomsM = kMapTileAtoms * kRows / kMapTileRows / kConsumers;
      const uint32_t upper = own[0] | own[kAtomsM - 1], lower = own[kAtomsM] | own[2 * kAtomsM - 1];
      for (uint32_t left = upper | lower; left; left &= left - 1) {
        const int bit = __ffs(left) - 1, tap = word * kWordTaps + bit;
        const int consumers = (upper >> bit & 1) | (lower >> bit & 1) << 1,
                  done = tap * schedule.lines;
        const Command command{
            kMultiply,
            panel,
            {{tap, consumers, max(from - done, 0), min(to - done, schedule.lines)}}};
        if (command.multiply.first_line < command.multiply.end_line)
          send(command, rows + layout.rows(map_tile, tap) + place, consumers);
      }
    }
  }

  __device__ void send(const Command& command, const int* from, int consumers) {
    Barrier& barrier = pipeline.acquire();
    WorkItem<kRows>& item = work_item<kRows>(pipeline);
#pragma unroll
    for (int done = 0; done < kRows; done += 4 * kWarpSize) {
      const int at = done + 4 * lane_index();
      if (consumers >> at / (kRows / kConsumers) & 1)
        barrier.copy_vec8(item.rows + at, from + at, true);
    }
    barrier.arrive_after_vec8s();
    if (lane_index() == 0) item.command = command, barrier.arrive();
    pipeline.advance();
  }
};
