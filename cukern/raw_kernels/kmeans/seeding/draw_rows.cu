// Draws rows with probability proportional to their potential.
#include "common/reduce.cuh"
#include "kmeans/seeding/potentials.cuh"

__global__ void sum_chunks(Potentials potentials) {
  double sum = 0;
  for (int64_t row = potentials.chunk_begin(blockIdx.x) + threadIdx.x;
       row < potentials.chunk_end(blockIdx.x); row += blockDim.x)
    sum += potentials[row];
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) potentials.chunk_sums[blockIdx.x] = sum;
}

// A warp turns each uniform number in [0, 1) into a row. `distances` may be null, or else gets the
// rows' squared distances to their closest centers, and then the total potential.
__global__ void draw_rows(Potentials potentials, const double* uniforms, int count, int* drawn,
                          double* distances) {
  const int chunks = ceil_div<int64_t>(potentials.n_rows, potentials.chunk_rows);
  for (int64_t draw : grid_stride<kWarpSize>(count)) {
    double total = 0;
#pragma unroll 8
    for (int chunk = lane_index(); chunk < chunks; chunk += kWarpSize)
      total += potentials.chunk_sums[chunk];
    total = reduce_lanes(total, Sum{});
    double target = uniforms[draw] * total;
    const int64_t chunk = find(potentials.chunk_sums, 0, chunks, target);
    const int64_t row =
        find(potentials, potentials.chunk_begin(chunk), potentials.chunk_end(chunk), target);
    if (lane_index() != 0) continue;
    drawn[draw] = row;
    if (distances) distances[draw] = potentials.closest[row];
    if (distances && draw == 0) distances[count] = total;
  }
}
