// A block's part of a dense matrix times a stack: some rows, a panel of one member's columns, and a
// range of the depth. Each range's sums are stored apart, as [range][row][column], for sum_parts.cu
// to add up.
//
// The factor's transpose may be stacked under the matrix, so that one launch also gives its Gram
// matrix.
#pragma once
#include "common/base.cuh"

struct DenseProduct {
  int64_t row_step;
  int64_t depth_step;
  int64_t member_step;  // 0, unless each member has a matrix of its own.
  int rows;
  int gram_rows;  // 0, or the factor's width.
  int depth;
  int range;
  int width;
  int pitch;
  int members;
  int panels;  // Of each member.
};

template <class Element>
struct Strip {
  const Element* values;  // At the first row, and a depth of 0.
  int64_t row_step, depth_step;
  int rows;    // From the first to the matrix's last.
  int column;  // The member's first.
  int panel;
  int begin, end;
  int64_t first_row;
  int64_t target;  // The offset of the member's sums for the first row.
  bool is_gram;
  bool is_ones;  // A null matrix stands for all ones.

  // Blocks that run together share their part of the matrix, since panels and members vary fastest.
  __device__ static Strip find(const Element* matrix, const Element* factor,
                               const DenseProduct& shape, int block_rows) {
    const int tiles = ceil_div(shape.rows, block_rows);
    Digits digits{blockIdx.x};
    const int panel = digits.next(shape.panels), member = digits.next(shape.members);
    const int tile = digits.next(tiles + ceil_div(shape.gram_rows, block_rows));
    const int begin = digits.rest * shape.range,
              end = begin + min(shape.range, shape.depth - begin);
    const int first = (tile < tiles ? tile : tile - tiles) * block_rows;
    const int column = member * shape.pitch;
    const int64_t target =
        (digits.rest * (int64_t(shape.rows) + shape.gram_rows) + first) * shape.width + column;
    Strip strip{
        matrix, shape.row_step, shape.depth_step, shape.rows - first, column, panel, begin, end,
        first,  target};
    strip.is_gram = tile >= tiles, strip.is_ones = !matrix && !strip.is_gram;
    if (strip.is_gram) {
      strip.values = factor, strip.row_step = 1, strip.depth_step = shape.width;
      strip.rows = shape.gram_rows - first, strip.target += int64_t(shape.rows) * shape.width;
    }
    strip.values += strip.is_ones ? 0 : first * strip.row_step + member * shape.member_step;
    return strip;
  }
};
