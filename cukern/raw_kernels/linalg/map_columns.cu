// Copies a matrix's first `count` columns, or those in `order`, and pads them with zeros. A
// negative number in `order` also gives zeros.
//
// With `scales`, a positive value is multiplied by scales[0][column], and any other by
// scales[1][column]. Results under `least` become `fill`.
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
    Unravel index{item};
    const int column = index.next(map.target_width);
    double value = 0;
    const int from = column >= map.count ? kNowhere : order ? order[column] : column;
    if (from >= 0) {
      value = source[index.rest * map.source_width + from];
      if (scales) value *= scales[(value > 0 ? 0 : map.count) + column];
      if (value < map.least) value = map.fill;
    }
    target[item] = value;
  }
}
