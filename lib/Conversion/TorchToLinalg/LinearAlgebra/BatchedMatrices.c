// Flattens the batch dims of matrices into one, and restores them.
#include "Conversion/TorchToLinalg/LinearAlgebra/BatchedMatrices.h"

Shape batch_of(Tensor x) { return shape_head(x.shape, x.shape.rank - 2); }
Size rows_of(Tensor x) { return x.shape.at[x.shape.rank - 2]; }
Size columns_of(Tensor x) { return x.shape.at[x.shape.rank - 1]; }

Tensor transposed_if(Builder *b, Tensor x, bool transposes) {
  return transposes ? t_transpose_matrices(b, x) : x;
}

Tensor require_matrices(Builder *b, Tensor x) {
  if (x.dtype != DTYPE_F32 && x.dtype != DTYPE_F64)
    fail(b, "the dtype must be float32 or float64, not %s", dtype_name(x.dtype));
  require_rank(b, x, "a matrix", 2, MAX_RANK);
  return x;
}

Tensor arg_square(Builder *b, const Args *a, const char *name) {
  Tensor x = require_matrices(b, arg_tensor(b, a, name));
  require(b, rows_of(x), EQ, columns_of(x), "the matrix must be square");
  return x;
}

Tensor flatten_batch(Builder *b, Tensor x, Shape batch, int kept) {
  Shape item = shape_tail(x.shape, x.shape.rank - kept);
  x = t_expand(b, x, shape_join(b, batch, item));
  return t_reshape(b, x, shape_insert(b, item, 0, shape_count(b, batch)));
}

Tensor batched_f64(Builder *b, Tensor x, Shape batch) {
  return flatten_batch(b, t_cast(b, x, DTYPE_F64), batch, 2);
}

Tensor unbatch(Builder *b, Tensor x, Shape batch, Dtype dtype) {
  Shape shape = shape_join(b, batch, shape_without(x.shape, one_dim(0)));
  return t_cast(b, t_reshape(b, x, shape), dtype);
}

Tensor identities(Builder *b, Size count, Size size) {
  Tensor identity = t_eye(b, size, size, DTYPE_F64);
  return t_expand(b, identity, SHAPE(count, size, size));
}
