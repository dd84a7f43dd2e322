// What both solvers need to know of the factor that they update.
#pragma once

struct Update {
  double l1;
  double l2;
  double floor;
  int rows;
  int width;
  int rank;
};
