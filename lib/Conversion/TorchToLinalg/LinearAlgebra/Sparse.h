// Sparse matrices in the conversion. Their builtin types carry a sparse_tensor encoding, and only
// these functions take one: any other op refuses it, so it is never made dense unasked.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_SPARSE_H
#define TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_SPARSE_H

#include "Conversion/Lowering.h"

Tensor arg_maybe_sparse(Builder *b, const Args *a, const char *name);
Tensor t_sparse_transpose(Builder *b, Tensor x);
Tensor t_sparse_matmul(Builder *b, Tensor x, Tensor y); // as `t_matmul`, with one sparse operand

#endif
