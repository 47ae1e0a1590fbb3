// Nests of scf loops, and arithmetic on positions, for ops that go through elements one by one.
#ifndef TALLOW_CONVERSION_BUILDERS_NEST_H
#define TALLOW_CONVERSION_BUILDERS_NEST_H

#include "Conversion/Builders/Loops.h"
#include "Support/Control.h"

// `(Nest){.carried = initial}` is one with no loops yet.
typedef struct {
  Values carried; // as the innermost loop sees them
  Values at;      // each loop's counter, outermost first
  LIST(Control) loops;
} Nest;

void nest_loop(Builder *b, Nest *nest, MlirValue lower, MlirValue upper, MlirValue step);
Nest begin_nest(Builder *b, Shape space, Values initial); // in row-major order
// One loop whose iterations depend on each other only through a total. See ATTR_SCAN.
Nest begin_scan(Builder *b, Size length, MlirValue tensor, MlirValue total);
Values end_nest(Builder *b, Nest *nest, Values yielded);

// The tensor that a loop carries in the place of `x`.
static inline Tensor t_carried(Tensor x, MlirValue value) {
  x.value = value;
  return x;
}

// The element of an access with no windows, in the iteration `at`.
MlirValue read_access(Builder *b, const Access *access, Values at);

//===- Positions ----------------------------------------------------------------------------===//

Values position_with(Builder *b, Values at, int dim, MlirValue index); // a copy, with one change
Values position_part(Builder *b, Values at, int first, int end);
// Between a position in `shape` and its number in row-major order.
MlirValue flatten_position(Builder *b, Values at, Shape shape);
Values split_position(Builder *b, MlirValue number, Shape shape);
MlirValue clamp_index(Builder *b, MlirValue index, Size size); // into [0, size - 1]

//===- Rows ---------------------------------------------------------------------------------===//

// A matrix with a row for each line of `x` along `dim`. Rank 0 counts as one line of one element.
Tensor t_to_rows(Builder *b, Tensor x, int dim);
// The way back, for rows that came from a tensor of `shape` and may have changed their length.
Tensor t_from_rows(Builder *b, Tensor rows, Shape shape, int dim);
Tensor t_ravel(Builder *b, Tensor x); // to rank 1
// Replaces each position in `places` with the element at that position along the last dim of `x`.
// The two have the same leading dims, or `x` has rank 1. The positions must be in range.
Tensor t_pick(Builder *b, Tensor x, Tensor places);

#endif
