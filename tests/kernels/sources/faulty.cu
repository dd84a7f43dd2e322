// Kernels with one planted fault each, which the cpu device has to expose.
#include "common/barrier.cuh"
#include "common/numbers.cuh"

struct Line {
  float values[64];
};

__global__ void missing_barrier(float* out) {
  Line& line = block_shared<Line>();
  line.values[threadIdx.x] = 1;
  out[threadIdx.x] = line.values[threadIdx.x ? threadIdx.x - 1 : 0];
}

__global__ void stale_shared_memory(float* out) {
  if (blockIdx.x == 0)
    block_shared<Line>().values[0] = *(float*)dynamic_shared() = 1;
  else
    out[0] = block_shared<Line>().values[0], out[1] = *(float*)dynamic_shared();
}

__global__ void divergent_shuffle(float* out) {
  if (threadIdx.x < 16) out[0] = __shfl_sync(kWholeWarp, 1.0f, 0);
  __syncthreads();
}

__global__ void early_read(const float* in, float* out, bool arrive, bool wait) {
  Barrier& barrier = block_shared<Barrier>();
  barrier.initialize(1);
  barrier.copy(dynamic_shared(), in, 16);
  if (arrive) barrier.arrive_after_copies(16);
  out[0] = *(float*)dynamic_shared();
  if (wait) barrier.wait(0);
  out[1] = *(float*)dynamic_shared();
}

__global__ void underflow(float value, float* out) { *out = value * value; }

__global__ void convert_halves(const Half* halves, float* floats, Half* rounded, int count) {
  for (int64_t i : grid_stride(count))
    rounded[i] = to_half(floats[i]), floats[i] = to_float(halves[i]);
}
