// Writes back its arguments, which are ordered to need every kind of padding.
#include "common/rows.cuh"

struct Mixed {
  bool flag;
  DenseRows<float> rows;
  float single;
};

template <class Real>
__global__ void echo(int small, double wide, Mixed mixed, int64_t large, Real* out) {
  out[0] = small, out[1] = wide, out[2] = mixed.flag, out[3] = mixed.rows.read(1, 1)(2);
  out[4] = mixed.single, out[5] = large;
}
