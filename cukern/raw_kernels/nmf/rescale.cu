// The multiplicative update: each value of a factor is multiplied by a power of its numerator over
// its denominator. Results under `negligible` become zero.
//
// All rows share one row of denominators if `denominator_stride` is 0.
#include "linalg/products/weighting.cuh"
#include "nmf/update.cuh"

template <class Real>
__global__ void rescale(Real* factor, const Real* numerators, const Real* denominators,
                        Update update, int denominator_stride, double power, double negligible) {
  for (const int64_t item : grid_stride(int64_t(update.rows) * update.width)) {
    Unravel index{item};
    const int column = index.next(update.width);
    Real value = factor[item];
    const Real denominator = denominators[index.rest * denominator_stride + column] +
                             Real(update.l1) + Real(update.l2) * value;
    const Real ratio = numerators[item] / (denominator == 0 ? Real(kForZero) : denominator);
    value *= power == 1 ? ratio : raised(ratio, Real(power));
    if (value < Real(negligible)) value = 0;
    if (value < Real(update.floor)) value = update.floor;
    factor[item] = column % update.pitch < update.rank ? value : 0;
  }
}
