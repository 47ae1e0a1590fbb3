// What a kernel assumes of a Vulkan device's cooperative matrices, whose shape it learns only when
// it is loaded: see TallowMatrixConstant.
//
// Every lane holds the same number of accumulators, whatever the shape. So smaller fragments mean
// more subgroups, each with as many fragments, and one binary serves them all.
#ifndef TALLOW_TARGET_DESCRIPTION_MATRICES_H
#define TALLOW_TARGET_DESCRIPTION_MATRICES_H

#include <stdbool.h>

enum {
  MATRIX_KC = 32, // the steps along K that a matmul has in shared memory at once
  HALF_RUN = 8,   // the f16 or bf16 that are copied at once. As many pad each line of a tile
};

// The fragments of one subgroup.
typedef struct {
  int rows, columns;
} FragmentGrid;

// The squarest grid with which a workgroup's subgroups cover a block; or zeros if there is none.
FragmentGrid split_block(int rows, int columns, int threads);
// The least width from `columns` on for which there is one. A block of some width must have one.
int pad_block(int rows, int columns, int threads);

// Whether a workgroup's block can be computed with cooperative matrices.
bool matrices_suit_matmul(int mc, int nc, int threads);
bool matrices_suit_attention(int mc, int nc, int threads, int key_size, int value_size);

#endif
