// Linear algebra works on stacks: float64 tensors of rank 3, whose first dim is the whole batch.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_BATCHEDMATRICES_H
#define TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_BATCHEDMATRICES_H

#include "Conversion/Lowering.h"

Shape batch_of(Tensor x);
Size rows_of(Tensor x);
Size columns_of(Tensor x);
Tensor flipped(Builder *b, Tensor x, bool flips); // transposed, if it flips

Tensor matrices(Builder *b, Tensor x); // checks the rank and the dtype
Tensor arg_square(Builder *b, const Args *a, const char *name);

// Broadcasts all but the last `kept` dims to `batch`, and makes them one.
Tensor stack_items(Builder *b, Tensor x, Shape batch, int kept);
Tensor stack(Builder *b, Tensor x, Shape batch);
Tensor unstack(Builder *b, Tensor x, Shape batch, Dtype dtype);
Tensor identities(Builder *b, Size count, Size size);

#endif
