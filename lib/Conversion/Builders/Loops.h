// Builds linalg.generic ops. Each `begin` moves the cursor into the body, and its `end` moves it
// back out.
#ifndef TALLOW_CONVERSION_BUILDERS_LOOPS_H
#define TALLOW_CONVERSION_BUILDERS_LOOPS_H

#include "Conversion/Builders/Tensor.h"

#include <mlir-c/AffineExpr.h>

// A linalg.generic whose body is being built.
typedef struct {
  MlirOperation op;
  Cursor outside;
  MlirValue *in;  // the current element of each input, in the input's own dtype
  MlirValue *out; // the current element of each output: the accumulators of a reduction
  Tensors outputs;
} Loops;

MlirValue loop_index(Builder *b, int loop);
Values loop_indices(Builder *b, int count);

// An elementwise op of that shape. The inputs are broadcast to that shape.
Loops begin_map(Builder *b, Shape shape, Dtype dtype, Tensors inputs);
Tensor end_map(Builder *b, Loops *loops, MlirValue element);
Loops begin_maps(Builder *b, Shape shape, Ints dtypes, Tensors inputs); // an output of each dtype

// Visits the elements of the first input, to whose shape the others are broadcast. There is an
// output for each number in `initial`, of its dtype, and without the reduced dims.
Loops begin_reduce(Builder *b, Tensors inputs, Dims dims, Tensors initial);

// An operand and its indexing map.
typedef struct {
  Tensor tensor;
  MlirAffineExpr at[MAX_RANK];
} Access;

typedef LIST(Access) Accesses;
#define ACCESSES(...) LITERAL(Accesses, Access, __VA_ARGS__)

Access access_along(Builder *b, Tensor x, Ints loops);      // dim `d` follows loop `loops.at[d]`
Access access_broadcast(Builder *b, Tensor x, Shape space); // checks that `x` broadcasts to it
// `loop * stride + other * dilation`, as a sliding window moves.
MlirAffineExpr window_expr(Builder *b, int loop, int64_t stride, int other, int64_t dilation);

// The general form, with a loop for each size of `space`. Those that index no output reduce.
Loops begin_loops(Builder *b, Shape space, Accesses inputs, Accesses outputs);
Tensors end_loops(Builder *b, Loops *loops, Values elements);

// Copies through an indexing map, as a transpose or a diagonal does.
Tensor t_copy_along(Builder *b, Access input, Shape shape);
// A contraction in the operands' compute dtype. `shape` is the leading, parallel part of `space`.
Tensor t_contract(Builder *b, Shape space, Access lhs, Access rhs, Shape shape);

// A named linalg op with one output, such as linalg.matmul.
Tensor build_named(Builder *b, const char *name, Values inputs, Tensor output, Attrs attrs);

#endif
