// Advanced indexing, as in `x[i, :, j]`: which element of the base each position of the result is.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_INDEXING_INDEXING_H
#define TALLOW_CONVERSION_TORCHTOLINALG_INDEXING_INDEXING_H

#include "Conversion/Lowering.h"

typedef struct {
  Shape shape;     // of the result
  Tensors indices; // one for each indexed dim: int64, in range, and broadcasting to `shape`
  int base_rank;
  Dims indexed; // dims of the base
  Dims block;   // dims of the result that the index tensors span
} Indexing;

void require_index_dtype(Builder *b, Tensor indices);
// The same indices in int64, after a run-time check that they are below `size`.
Tensor checked_indices(Builder *b, Tensor indices, Size size, Negatives negatives);
bool is_mask(Tensor index);

// `indices` has a tensor for each leading dim of `base`, or an absent one to take all of the dim.
Indexing resolve_indices(Builder *b, Tensor base, Tensors indices, Negatives negatives);

#endif
