// Nests of scf loops, and arithmetic on positions, for ops that go through elements one by one.
#ifndef TALLOW_CONVERSION_BUILDERS_NEST_H
#define TALLOW_CONVERSION_BUILDERS_NEST_H

#include "Conversion/Builders/Loops.h"
#include "Support/Control.h"

Nest begin_nest(Builder *b, Shape space, Values initial); // in row-major order
// One loop whose iterations depend on each other only through an accumulator, so that a GPU
// can run it as a parallel scan.
Nest begin_scan(Builder *b, Size length, MlirValue tensor, MlirValue accumulator);

// The tensor that a loop carries in the place of `x`.
static inline Tensor t_carried(Tensor x, MlirValue value) {
  x.value = value;
  return x;
}

// The element that iteration `at` reads, through a map that holds only dims and zeros.
MlirValue read_access(Builder *b, const Access *access, Values at);

//===- Positions ----------------------------------------------------------------------------===//

Values position_with(Builder *b, Values at, int dim, MlirValue index); // a copy, with one change
Values position_part(Builder *b, Values at, int first, int end);
// Between a position in `shape` and its number in row-major order.
MlirValue flatten_position(Builder *b, Values at, Shape shape);
Values split_position(Builder *b, MlirValue number, Shape shape);
MlirValue clamp_index(Builder *b, MlirValue index, Size size); // into [0, size - 1]

//===- Rows ---------------------------------------------------------------------------------===//

// Moves `dim` last and flattens the other dims, to give a matrix. Rank 0 gives one of 1 by 1.
Tensor t_to_rows(Builder *b, Tensor x, int dim);
// The way back, for rows that came from a tensor of `shape` and may have changed their length.
Tensor t_from_rows(Builder *b, Tensor rows, Shape shape, int dim);
// As `torch.take_along_dim`. The indices must be in range.
Tensor t_take_along(Builder *b, Tensor x, int dim, Tensor indices);
// The same on the last dim, or as `x[indices]` if `x` has rank 1.
Tensor t_take_along_last(Builder *b, Tensor x, Tensor indices);
// `x[indices]`, cut down to `shape` in its other dims, as a view that a matmul reads in place.
Tensor t_gather_batch(Builder *b, Tensor x, Tensor indices, Shape shape);

#endif
