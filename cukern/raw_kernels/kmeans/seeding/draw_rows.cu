// Draws rows with probability in proportion to their mass.
#include "common/reduce.cuh"
#include "kmeans/seeding/trials.cuh"

__global__ void sum_chunks(Masses masses) {
  double sum = 0;
  for (int64_t row = masses.chunk_begin(blockIdx.x) + threadIdx.x;
       row < masses.chunk_end(blockIdx.x); row += blockDim.x)
    sum += masses[row];
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) masses.chunk_sums[blockIdx.x] = sum;
}

// A warp turns each uniform number in [0, 1) into a row.
__global__ void draw_rows(Masses masses, const double* uniforms, int count, int* drawn) {
  const int chunks = ceil_div<int64_t>(masses.n_rows, masses.chunk_rows);
  for (int64_t draw : grid_stride<kWarpSize>(count)) {
    double total = 0;
#pragma unroll 8
    for (int chunk = lane_index(); chunk < chunks; chunk += kWarpSize)
      total += masses.chunk_sums[chunk];
    double target = uniforms[draw] * reduce_lanes(total, Sum{});
    const int64_t chunk = find(masses.chunk_sums, 0, chunks, target);
    const int64_t row = find(masses, masses.chunk_begin(chunk), masses.chunk_end(chunk), target);
    if (lane_index() == 0) drawn[draw] = row;
  }
}
