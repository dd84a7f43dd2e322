// Lists the distinct outputs of a strided or transposed map, in an order that differs between runs.
//
// Each voxel has the same number of links, which may each lead to an output. A thread takes one,
// and inserts that output into a hash table whose rows are the links. The first to get a cell
// appends it to `outputs`, and its slot to `output_places`.
//
// The thread of a voxel's first link also copies its cell, inserts it into the inputs' hash table,
// and writes its phase if `phases` is not null.
//
// `summary` has eleven words, which start as ones: the outputs' Bounds, which also report a voxel
// that is out of range; the first row that repeats a cell; and the number of outputs, less one.
#include "sparse/maps/bounds.cuh"
#include "sparse/maps/windows.cuh"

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
  bool is_first, exists;
  int64_t x, y, z;
  Cell<int> voxel;

  __device__ Cell<int> output() const { return {voxel.batch, int(x), int(y), int(z)}; }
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
    Link link{int(number), !(i | j | k)};
    link.voxel = voxels(link.row);
    link.exists = reach(windows.x, link.voxel.x, i, link.x) &
                  reach(windows.y, link.voxel.y, j, link.y) &
                  reach(windows.z, link.voxel.z, k, link.z);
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

template <class Source>
__global__ void list_outputs(const Source* coords, int* summary, int* input_slots,
                             int* output_slots, int* inputs, int* phases, int* outputs,
                             int* output_places, int count, int slot_bits, int row_bits,
                             int columns, TableSize input_size, Windows windows, Extent x, Extent y,
                             Extent z) {
  const Links<Source> links{{coords, columns}, windows};
  const Table<Voxels<Source>> input_table{links.voxels, input_slots, input_size};
  const Table<Links<Source>> output_table{links, output_slots, {slot_bits, row_bits}};
  int& block_first = block_shared<int>();
  Bounds bounds;
  for (int first = blockIdx.x * blockDim.x; first < count; first += gridDim.x * blockDim.x) {
    const int number = first + threadIdx.x;
    const Link link = links.follow(min(number, count - 1));
    const Cell<int> voxel = link.voxel, output = link.output();
    if (number < count && link.is_first) {
      const bool is_inside = x.holds(voxel.x) && y.holds(voxel.y) && z.holds(voxel.z);
      if (!is_inside || !links.voxels.fits_int(link.row)) bounds.refuse(link.row);
      ((Cell<int>*)inputs)[link.row] = voxel;
      if (phases) phases[link.row] = windows.phase(voxel);
      input_table.insert(link.row, summary + 9);
    }

    const bool is_kept =
        number < count && link.exists && x.keeps(link.x) && y.keeps(link.y) && z.keeps(link.z);
    if (is_kept && !(fits(link.x) && fits(link.y) && fits(link.z))) bounds.refuse(link.row);
    Probe probe = output_table.probe_for(output);
    const bool is_new = is_kept && output_table.claim(number, output, probe) == kNowhere;

    const Scanned added = scan_block(is_new);
    if (threadIdx.x == 0) block_first = atomicAdd(summary + 10, added.total) + 1;
    __syncthreads();
    if (!is_new) continue;
    ((Cell<int>*)outputs)[block_first + added.before] = output;
    output_places[block_first + added.before] = probe.slot();
    bounds.include(0, output.batch), bounds.include(1, output.x);
    bounds.include(2, output.y), bounds.include(3, output.z);
  }
  bounds.merge_into(summary);
}
