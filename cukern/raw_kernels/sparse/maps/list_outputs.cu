// Lists the distinct outputs of a strided or transposed map, in an order that differs between runs.
//
// Each voxel has the same number of links, which may each lead to an output. A thread takes a batch
// of links, and inserts their outputs into a hash table whose rows are the links. The first to get
// a cell appends it to `outputs`, and its slot to `output_places`. A block waits for its longest
// probe only once a batch, when it makes room for them.
//
// It also copies the voxels' cells, inserts them into the inputs' hash table, and writes their
// phases if `phases` is not null.
//
// `summary` has eleven words, which start as ones: the outputs' Bounds, which also report a voxel
// that is out of range; the first row that repeats a cell; and the number of outputs, less one.
#include "sparse/maps/bounds.cuh"
#include "sparse/maps/windows.cuh"

constexpr int kThreads = 256, kMostBatch = 8;

// Where the inputs must lie on one axis, and which outputs are kept. The ranges are inclusive.
struct Extent {
  int64_t least;
  int64_t greatest;
  int64_t first_output;
  int64_t last_output;

  __device__ bool holds(int place) const { return least <= place && place <= greatest; }
  __device__ bool keeps(int64_t place) const {
    return first_output <= place && place <= last_output;
  }
};

// Coordinates of up to 4 columns, which fill the last of a cell's.
template <class Source>
struct Voxels {
  static constexpr bool kIsSigned = Source(-1) < Source(1);

  const Source* coords;
  int columns;

  __device__ Source at(int64_t row, int axis) const {
    return axis + columns >= 4 ? coords[(row + 1) * columns - 4 + axis] : 0;
  }
  __device__ Cell<int> operator()(int row) const {
    return {int(at(row, 0)), int(at(row, 1)), int(at(row, 2)), int(at(row, 3))};
  }
  __device__ bool fits_int(int row) const {
    const auto is_kept = [&](int axis) {
      const Source place = at(row, axis);
      return Source(int(place)) == place && (int(place) >= 0 || kIsSigned);
    };
    return is_kept(0) && is_kept(1) && is_kept(2) && is_kept(3);
  }
};

struct Link {
  int row;
  bool exists;
  int batch;
  int64_t x, y, z;

  __device__ Cell<int> output() const { return {batch, int(x), int(y), int(z)}; }
};

template <class Source>
struct Links {
  Voxels<Source> voxels;
  const Windows& windows;

  __device__ Link follow(uint32_t number) const {
    const auto next = [&](const Axis& axis) {
      const uint32_t all = number;
      number /= axis.links;
      return int(all - number * axis.links);
    };
    const int k = next(windows.z), j = next(windows.y), i = next(windows.x);
    const Cell<int> voxel = voxels(number);
    Link link{int(number), false, voxel.batch};
    link.exists = reach(windows.x, voxel.x, i, link.x) & reach(windows.y, voxel.y, j, link.y) &
                  reach(windows.z, voxel.z, k, link.z);
    return link;
  }

  __device__ bool reach(const Axis& axis, int place, int link, int64_t& output) const {
    if (windows.transposed) return output = axis.fine(place, link), true;
    for (int tap = link * axis.period; tap < min((link + 1) * axis.period, axis.taps); ++tap)
      if (axis.find_window(place, tap, output)) return true;
    return false;
  }

  __device__ Cell<int> operator()(uint32_t number) const { return follow(number).output(); }
};

struct Found {
  int first;  // Where the block's new outputs go.
  int slots[kMostBatch][kThreads];
};

template <class Source>
__global__ void __launch_bounds__(kThreads, 4)
    list_outputs(const Source* coords, int* summary, int* input_slots, int* output_slots,
                 int* inputs, int* phases, int* outputs, int* output_places, int count,
                 int slot_bits, int row_bits, int batch, int columns, TableSize input_size,
                 Windows windows, Extent x, Extent y, Extent z) {
  const Voxels<Source> voxels{coords, columns};
  const Table<Voxels<Source>> input_table{voxels, input_slots, input_size};
  Bounds bounds;
  for (const int64_t row : grid_stride(count)) {
    const Cell<int> voxel = voxels(row);
    const bool is_inside = x.holds(voxel.x) && y.holds(voxel.y) && z.holds(voxel.z);
    if (!is_inside || !voxels.fits_int(row)) bounds.refuse(row);
    ((Cell<int>*)inputs)[row] = voxel;
    if (phases) phases[row] = windows.phase(voxel);
    input_table.insert(row, summary + 9);
  }

  const Links<Source> links{voxels, windows};
  const Table<Links<Source>> output_table{links, output_slots, {slot_bits, row_bits}};
  const int end = count * windows.x.links * windows.y.links * windows.z.links;
  Found& found = block_shared<Found>();
  for (int start = blockIdx.x * kThreads * batch; start < end;
       start += gridDim.x * kThreads * batch) {
    const int first = start + threadIdx.x * batch;
    uint32_t are_new = 0;
    for (int i = 0; i < min(batch, end - first); ++i) {
      const Link link = links.follow(first + i);
      if (!(link.exists && x.keeps(link.x) && y.keeps(link.y) && z.keeps(link.z))) continue;
      if (!(fits(link.x) && fits(link.y) && fits(link.z))) bounds.refuse(link.row);
      Probe probe = output_table.probe_for(link.output());
      are_new |= (output_table.claim(first + i, link.output(), probe) == kNowhere) << i;
      found.slots[i][threadIdx.x] = probe.slot();
    }

    const Scanned added = scan_block(__popc(are_new));
    if (threadIdx.x == 0) found.first = atomicAdd(summary + 10, added.total) + 1;
    __syncthreads();
    for (int place = found.first + added.before; are_new; are_new &= are_new - 1, ++place) {
      const int i = __ffs(are_new) - 1;
      const Cell<int> output = links(first + i);
      ((Cell<int>*)outputs)[place] = output;
      output_places[place] = found.slots[i][threadIdx.x];
      bounds.include(0, output.batch), bounds.include(1, output.x);
      bounds.include(2, output.y), bounds.include(3, output.z);
    }
  }
  bounds.merge_into(summary);
}
