// The shape of attention, for `count` independent heads from head `first` on.
#pragma once
#include "common/base.cuh"

struct Heads {
  int64_t first;
  int64_t count;
  double scale;
  int queries;
  int keys;
  int head_dim;   // Of a query and a key.
  int value_dim;  // Of a value and an output.
};
