// One block's part of a dense matrix times a stack: some rows, a panel of one member's columns, and
// a slice of K. With split-K, the partial results are stored as [slice][row][column], for
// split_k.cu to add up.
//
// The factor's transpose may be appended below the matrix, so that the same launch also gives the
// factor's Gram matrix.
#pragma once
#include "common/base.cuh"

struct DenseProduct {
  int64_t row_stride;
  int64_t k_stride;
  int64_t member_stride;  // 0, unless each member has a matrix of its own.
  int rows;
  int gram_rows;  // 0, or the factor's width.
  int k_size;
  int slice_k;
  int width;
  int pitch;
  int members;
  int panels;  // Of each member.
};

template <class Element>
struct BlockTile {
  const Element* values;  // At the first row, and k = 0.
  int64_t row_stride, k_stride;
  int rows;    // From the tile's first row to the matrix's last.
  int column;  // The member's first column.
  int panel;
  int begin, end;
  int64_t first_row;
  int64_t target;  // The offset in the output of the member's first row.
  bool is_gram;
  bool is_ones;  // A null matrix stands for all ones.

  // Panels and members vary fastest, so that blocks that run together read the same part of the
  // matrix.
  __device__ static BlockTile find(const Element* matrix, const Element* factor,
                                   const DenseProduct& shape, int block_rows) {
    const int tiles = ceil_div(shape.rows, block_rows);
    Unravel index{uint32_t(opaque(blockIdx.x))};
    const int panel = index.next(shape.panels), member = index.next(shape.members);
    const int tile = index.next(tiles + ceil_div(shape.gram_rows, block_rows));
    const int begin = index.rest * shape.slice_k,
              end = begin + min(shape.slice_k, shape.k_size - begin);
    const int first = (tile < tiles ? tile : tile - tiles) * block_rows;
    const int column = member * shape.pitch;
    const int64_t target =
        (index.rest * (int64_t(shape.rows) + shape.gram_rows) + first) * shape.width + column;
    BlockTile block{matrix,         shape.row_stride,
                    shape.k_stride, shape.rows - first,
                    column,         panel,
                    begin,          end,
                    first,          target};
    block.is_gram = tile >= tiles, block.is_ones = !matrix && !block.is_gram;
    if (block.is_gram) {
      block.values = factor, block.row_stride = 1, block.k_stride = shape.width;
      block.rows = shape.gram_rows - first, block.target += int64_t(shape.rows) * shape.width;
    }
    block.values += block.is_ones ? 0 : first * block.row_stride + member * shape.member_stride;
    return block;
  }
};
