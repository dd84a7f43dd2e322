// Fills the members of a stack with the next standard normal numbers of a numpy.random.RandomState:
// first H, then W. A block owns a member. Padding is left unchanged.
//
// NumPy uses the Mersenne Twister MT19937 and Marsaglia's polar method, which takes four words at a
// time and either rejects them or makes two numbers. Here each thread takes four words of the
// old state and the new. The logarithm is the device's, so a number may differ from NumPy's in its
// last bit.
#include "common/numbers.cuh"
#include "common/reduce.cuh"

constexpr int kWords = 624, kLag = 227, kThreads = 256;

struct Twister {
  uint32_t states[2][kWords];

  // Computes the next state from states[from]. Each word depends on the new word kLag before it,
  // which the same thread has just computed.
  __device__ void twist(int from) {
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
  }

  // Counts from the start of states[from], and on into the state that follows it.
  __device__ uint32_t word(int from, int place) const {
    return place < kWords ? states[from][place] : states[1 - from][place - kWords];
  }
};

__device__ inline uint32_t temper(uint32_t word) {
  word ^= word >> 11;
  word ^= word << 7 & 0x9d2c5680;
  word ^= word << 15 & 0xefc60000;
  return word ^ word >> 18;
}

// From -1 to 1, with 53 random bits.
__device__ inline double uniform(uint32_t first, uint32_t second) {
  return (uint64_t(temper(first) >> 5) << 26 | temper(second) >> 6) * 0x1p-52 - 1;
}

// `generators` has each member's state and then its position in that, which are advanced. Numbers
// come in pairs, so `spares` gets each member's last, in case that is left over.
template <class Real>
__global__ void __launch_bounds__(kThreads)
    draw_normals(uint32_t* generators, double* spares, Real* W, Real* Ht, int n_rows,
                 int n_features, int rank, int pitch) {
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
  uint32_t* generator = generators + int64_t(blockIdx.x) * (kWords + 1);
  for (int i = threadIdx.x; i < kWords; i += kThreads) twister.states[0][i] = generator[i];
  const int position = generator[kWords], own = position + 4 * threadIdx.x;
  __syncthreads();
  int from = 0, end = 0;  // Where the last pair's words end, in the thread that makes it.
  for (int64_t drawn = 0; drawn < count; from = 1 - from) {
    twister.twist(from);
    const auto coordinate = [&](int place) {
      if (4 * threadIdx.x >= kWords) return 0.0;
      return uniform(twister.word(from, place), twister.word(from, place + 1));
    };
    const double x = coordinate(own), y = coordinate(own + 2);
    const double square = __dmul_rn(x, x) + __dmul_rn(y, y);
    const bool accepted = 0 < square && square < 1;
    const Scanned pairs = scan_block(accepted);
    if (accepted) {
      const double factor = sqrt(-2 * log(square) / square);
      store(drawn + 2 * pairs.before, factor * y);
      store(drawn + 2 * pairs.before + 1, factor * x);
      if (drawn / 2 + pairs.before == (count - 1) / 2)
        end = own + 4, spares[blockIdx.x] = factor * x;
    }
    drawn += 2 * pairs.total;
  }
  end = reduce_block(end, Max{});
  const uint32_t* state = twister.states[end > kWords ? from : 1 - from];
  for (int i = threadIdx.x; i < kWords; i += kThreads) generator[i] = state[i];
  if (threadIdx.x == 0) generator[kWords] = end > kWords ? end - kWords : end;
}
