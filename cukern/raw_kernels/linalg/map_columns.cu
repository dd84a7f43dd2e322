// Copies a matrix's first `count` columns, or those in `order`, and pads them with zeros. A
// negative number in `order` also stands for zeros.
//
// Each may be scaled on its way: by scales[0][column] where it is positive, and by
// scales[1][column] where it is not. What is then under `least` becomes `fill`.
#include "common/base.cuh"

struct ColumnMap {
  int64_t rows;
  double least;
  double fill;
  int source_width;
  int target_width;
  int count;
};

template <class From, class To>
__global__ void map_columns(const From* source, const int* order, const double* scales, To* target,
                            ColumnMap map) {
  for (const int64_t item : grid_stride(map.rows * map.target_width)) {
    Digits digits{item};
    const int column = digits.next(map.target_width);
    double value = 0;
    const int from = column >= map.count ? kNowhere : order ? order[column] : column;
    if (from >= 0) {
      value = source[digits.rest * map.source_width + from];
      if (scales) value *= scales[(value > 0 ? 0 : map.count) + column];
      if (value < map.least) value = map.fill;
    }
    target[item] = value;
  }
}
