// What both solvers need to know of the stack that they update.
#pragma once

struct Update {
  double l1;
  double l2;
  double floor;
  int rows;
  int width;
  int pitch;
  int rank;
  int members;
};
