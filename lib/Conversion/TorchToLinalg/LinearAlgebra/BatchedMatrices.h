// The factorisations and solvers work on batched matrices: float64 tensors of rank 3, whose first
// dim is the flattened batch.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_BATCHEDMATRICES_H
#define TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_BATCHEDMATRICES_H

#include "Conversion/Lowering.h"

Shape batch_of(Tensor x);
Size rows_of(Tensor x);
Size columns_of(Tensor x);
Tensor transposed_if(Builder *b, Tensor x, bool transposes);

Tensor require_matrices(Builder *b, Tensor x); // checks the rank and the dtype
Tensor arg_square(Builder *b, const Args *a, const char *name);

// Broadcasts all but the last `kept` dims to `batch`, and makes them one.
Tensor flatten_batch(Builder *b, Tensor x, Shape batch, int kept);
// To batched matrices and back.
Tensor batched_f64(Builder *b, Tensor x, Shape batch);
Tensor unbatch(Builder *b, Tensor x, Shape batch, Dtype dtype);
Tensor identities(Builder *b, Size count, Size size); // batched

#endif
