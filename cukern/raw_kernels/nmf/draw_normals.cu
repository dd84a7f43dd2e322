// Fills the members of a stack with the standard normal numbers of numpy.random.RandomState(seed):
// first H, then W. A block owns a member. Padding is left unchanged.
//
// NumPy uses the Mersenne Twister MT19937 and Marsaglia's polar method, which takes four words at a
// time and either rejects them or makes two numbers. Here each thread takes four words of the
// state. The logarithm is the device's, so a number may differ from NumPy's in its last bit.
#include "common/numbers.cuh"
#include "common/reduce.cuh"

constexpr int kWords = 624, kLag = 227, kThreads = 256;

struct Twister {
  uint32_t states[2][kWords];

  __device__ void start(uint32_t seed) {
    for (int i = 0; i < kWords; seed = 1812433253u * (seed ^ seed >> 30) + ++i) states[0][i] = seed;
  }

  // Computes the next state from states[from]. Each word depends on the new word kLag before it,
  // which the same thread has just computed.
  __device__ const uint32_t* twist(int from) {
    const uint32_t* old = states[from];
    uint32_t* state = states[1 - from];
    const auto mix = [](uint32_t word, uint32_t next) {
      return ((word & 0x80000000) | (next & 0x7fffffff)) >> 1 ^ (next & 1 ? 0x9908b0df : 0);
    };
    if (threadIdx.x < kLag) {
      uint32_t word = old[threadIdx.x + kWords - kLag];
      for (int i = threadIdx.x; i < kWords; i += kLag) {
        const uint32_t next =
            i + 1 < kWords ? old[i + 1] : old[kWords - kLag] ^ mix(old[0], old[1]);
        state[i] = word ^= mix(old[i], next);
      }
    }
    __syncthreads();
    return state;
  }
};

__device__ inline uint32_t temper(uint32_t word) {
  word ^= word >> 11;
  word ^= word << 7 & 0x9d2c5680;
  word ^= word << 15 & 0xefc60000;
  return word ^ word >> 18;
}

// From -1 to 1, with 53 random bits.
__device__ inline double uniform(const uint32_t* words) {
  return (uint64_t(temper(words[0]) >> 5) << 26 | temper(words[1]) >> 6) * 0x1p-52 - 1;
}

template <class Real>
__global__ void __launch_bounds__(kThreads)
    draw_normals(const uint32_t* seeds, Real* W, Real* Ht, int n_rows, int n_features, int rank,
                 int pitch) {
  const int64_t of_h = int64_t(n_features) * rank, count = of_h + int64_t(n_rows) * rank;
  const int64_t width = int64_t(gridDim.x) * pitch, column = int64_t(blockIdx.x) * pitch;
  const auto store = [&](int64_t number, double value) {
    Unravel index{number < of_h ? number : number - of_h};
    const int digit = index.next(number < of_h ? n_features : rank);
    if (number < of_h)
      narrow(value, Ht[digit * width + column + index.rest]);
    else if (number < count)
      narrow(value, W[index.rest * width + column + digit]);
  };

  Twister& twister = block_shared<Twister>();
  if (threadIdx.x == 0) twister.start(seeds[blockIdx.x]);
  __syncthreads();
  int from = 0;
  for (int64_t drawn = 0; drawn < count; from = 1 - from) {
    const uint32_t* words = twister.twist(from) + 4 * threadIdx.x;
    const bool has_words = 4 * threadIdx.x < kWords;
    const double x = has_words ? uniform(words) : 0, y = has_words ? uniform(words + 2) : 0;
    const double square = __dmul_rn(x, x) + __dmul_rn(y, y);
    const bool accepted = 0 < square && square < 1;
    const Scanned pairs = scan_block(accepted);
    if (accepted) {
      const double factor = sqrt(-2 * log(square) / square);
      store(drawn + 2 * pairs.before, factor * y);
      store(drawn + 2 * pairs.before + 1, factor * x);
    }
    drawn += 2 * pairs.total;
  }
}
