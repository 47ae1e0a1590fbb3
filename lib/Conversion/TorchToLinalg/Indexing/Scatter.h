// Writes elements at indices that are known only at run time.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_INDEXING_SCATTER_H
#define TALLOW_CONVERSION_TORCHTOLINALG_INDEXING_SCATTER_H

#include "Conversion/Builders/Nest.h"

// Each iteration over `space` writes one element. They run in order, so the last write wins.
typedef struct {
  Shape space;
  Tensor source; // which broadcasts to the space; a number will do
  // Each dim of the target takes its index from a tensor that broadcasts to the space, or, where
  // that is absent, from the counter of a loop.
  Tensor index[MAX_RANK];
  int loop[MAX_RANK];
  Negatives negatives;
} Scatter;

// The source is converted to the target's dtype. MEAN only sums.
Tensor t_scatter(Builder *b, Tensor target, const Scatter *scatter, ReductionType type);
// The usual case: `index` has the target's rank, and stands in for the counter of `dim`.
Tensor t_scatter_along(Builder *b, Tensor target, int dim, Tensor index, Tensor source,
                       ReductionType type);

// Adds to one element of a tensor that a loop carries.
Tensor t_accumulate(Builder *b, Tensor target, Values at, MlirValue element);

#endif
