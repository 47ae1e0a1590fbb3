// Builds linalg.generic and the named linalg ops.
#include "Conversion/Builders/Loops.h"

#include <mlir-c/AffineMap.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/Dialect/Linalg.h>

MlirValue loop_index(Builder *b, int loop) {
  return build_value_with(b, "linalg.index", index_type(b), (Values){0},
                          ATTRS({"dim", int_attr(b, 64, loop)}));
}

Values loop_indices(Builder *b, int count) {
  Values indices = {0};
  for (int loop = 0; loop < count; loop++)
    PUSH(b, indices, loop_index(b, loop));
  return indices;
}

//===- Accesses -----------------------------------------------------------------------------===//

Access access_along(Builder *b, Tensor x, Ints loops) {
  Access access = {x};
  for (int d = 0; d < loops.count; d++)
    access.at[d] = mlirAffineDimExprGet(b->context, loops.at[d]);
  return access;
}

MlirAffineExpr window_expr(Builder *b, int loop, int64_t stride, int other, int64_t dilation) {
  MlirContext context = b->context;
  return mlirAffineAddExprGet(mlirAffineMulExprGet(mlirAffineDimExprGet(context, loop),
                                                   mlirAffineConstantExprGet(context, stride)),
                              mlirAffineMulExprGet(mlirAffineDimExprGet(context, other),
                                                   mlirAffineConstantExprGet(context, dilation)));
}

// No indexing map can say that a dim broadcasts only if it turns out to be 1, so this gathers.
static Tensor stretch(Builder *b, Tensor x, Shape shape, Dims unsure) {
  Loops loops = begin_map(b, shape, x.dtype, (Tensors){0});
  Values indices = loop_indices(b, shape.rank);
  for (int d = 0; d < shape.rank; d++)
    if (has_dim(unsure, d))
      indices.at[d] = s_min(b, indices.at[d], size_value(b, size_plus(b, x.shape.at[d], -1)));
  return end_map(b, &loops, t_extract(b, x, indices));
}

Access access_broadcast(Builder *b, Tensor x, Shape space) {
  static const char message[] = "sizes that broadcast must be equal or 1";
  int skipped = space.rank - x.shape.rank;
  if (skipped < 0)
    fail(b, "the shape %s does not broadcast to %s", shape_text(b, x.shape), shape_text(b, space));
  Access access = access_along(b, x, dims_list(b, dims_from(skipped, space.rank)));
  Shape shape = x.shape;
  Dims unsure = 0;
  for (int d = 0; d < shape.rank; d++) {
    Size size = shape.at[d];
    Size wanted = space.at[skipped + d];
    if (same_size(size, wanted))
      continue;
    if (size_is(size, 1)) {
      access.at[d] = mlirAffineConstantExprGet(b->context, 0);
      continue;
    }
    shape.at[d] = wanted;
    if (dynamic_sizes_broadcast(b) && !surely(b, size, NE, fixed(1))) {
      MlirValue is_one = size_compare(b, size, EQ, fixed(1));
      require_true(b, s_or(b, is_one, size_compare(b, size, EQ, wanted)), message);
      unsure |= one_dim(d);
    } else {
      require(b, size, EQ, wanted, message);
    }
  }
  if (!x.is_number)
    access.tensor = unsure ? stretch(b, x, shape, unsure) : t_with_shape(b, x, shape);
  return access;
}

// The loops that index some dim of an operand by themselves.
static Dims plain_loops(Accesses accesses) {
  Dims loops = 0;
  for (int i = 0; i < accesses.count; i++)
    for (int d = 0; d < accesses.at[i].tensor.shape.rank; d++)
      if (mlirAffineExprIsADim(accesses.at[i].at[d]))
        loops |= one_dim((int)mlirAffineDimExprGetPosition(accesses.at[i].at[d]));
  return loops;
}

//===- Generic ops --------------------------------------------------------------------------===//

static MlirAttribute iterator_types(Builder *b, int count, Dims parallel) {
  Attributes kinds = {0};
  for (int loop = 0; loop < count; loop++)
    PUSH(b, kinds,
         parse_attr(b, has_dim(parallel, loop) ? "#linalg.iterator_type<parallel>"
                                               : "#linalg.iterator_type<reduction>"));
  return array_attr(b, kinds);
}

static MlirOperation build_generic(Builder *b, int loop_count, Accesses inputs, Accesses outputs) {
  Values operands = {0};
  Types results = {0};
  Types elements = {0};
  Attributes maps = {0};
  for (int i = 0; i < inputs.count + outputs.count; i++) {
    Access *access = i < inputs.count ? &inputs.at[i] : &outputs.at[i - inputs.count];
    PUSH(b, operands, access->tensor.value);
    PUSH(b, elements, dtype_type(b, access->tensor.dtype));
    PUSH(b, maps,
         mlirAffineMapAttrGet(
             mlirAffineMapGet(b->context, loop_count, 0, access->tensor.shape.rank, access->at)));
    if (i >= inputs.count)
      PUSH(b, results, type_of(access->tensor.value));
  }
  MlirAttribute iterators = iterator_types(b, loop_count, plain_loops(outputs));
  MlirOperation op = build_op(
      b, (OpSpec){"linalg.generic", operands, results,
                  ATTRS({"indexing_maps", array_attr(b, maps)}, {"iterator_types", iterators}),
                  INTS(inputs.count, outputs.count), .regions = 1});
  add_block(b, op, 0, elements);
  return op;
}

Loops begin_loops(Builder *b, Shape space, Accesses inputs, Accesses outputs) {
  // The body uses a number directly.
  Accesses tensors = {0};
  for (int i = 0; i < inputs.count; i++)
    if (!inputs.at[i].tensor.is_number)
      PUSH(b, tensors, inputs.at[i]);
  // Linalg reads each loop's size off an operand, so a pooling window needs one that is all shape.
  Dims unsized = all_dims(space.rank) & ~plain_loops(tensors) & ~plain_loops(outputs);
  if (unsized)
    PUSH(
        b, tensors,
        access_along(b, t_empty(b, shape_only(space, unsized), DTYPE_BOOL), dims_list(b, unsized)));

  Loops loops = {build_generic(b, space.rank, tensors, outputs),
                 .in = NEW(b, MlirValue, inputs.count)};
  loops.outside = move_to_end(b, body_of(loops.op));
  Values arguments = arguments_of(b, body_of(loops.op));
  for (int i = 0, next = 0; i < inputs.count; i++)
    loops.in[i] = inputs.at[i].tensor.is_number ? inputs.at[i].tensor.value : arguments.at[next++];
  loops.out = arguments.at + tensors.count;
  for (int i = 0; i < outputs.count; i++) {
    PUSH(b, loops.outputs, outputs.at[i].tensor);
    loops.outputs.at[i].value = result(loops.op, i);
  }
  return loops;
}

Tensors end_loops(Builder *b, Loops *loops, Values elements) {
  build_effect(b, "linalg.yield", elements);
  b->cursor = loops->outside;
  return loops->outputs;
}

static Accesses broadcast_all(Builder *b, Tensors inputs, Shape space) {
  Accesses accesses = {0};
  for (int i = 0; i < inputs.count; i++)
    PUSH(b, accesses, access_broadcast(b, inputs.at[i], space));
  return accesses;
}

Loops begin_maps(Builder *b, Shape shape, Ints dtypes, Tensors inputs) {
  Accesses accesses = broadcast_all(b, inputs, shape);
  Accesses outputs = {0};
  for (int i = 0; i < dtypes.count; i++)
    PUSH(b, outputs, access_broadcast(b, t_empty(b, shape, (Dtype)dtypes.at[i]), shape));
  return begin_loops(b, shape, accesses, outputs);
}

Loops begin_map(Builder *b, Shape shape, Dtype dtype, Tensors inputs) {
  return begin_maps(b, shape, INTS(dtype), inputs);
}

Tensor end_map(Builder *b, Loops *loops, MlirValue element) {
  return end_loops(b, loops, VALUES(element)).at[0];
}

Loops begin_reduce(Builder *b, Tensors inputs, Dims dims, Tensors initial) {
  Shape space = inputs.at[0].shape;
  Accesses accesses = broadcast_all(b, inputs, space);
  Accesses outputs = {0};
  for (int i = 0; i < initial.count; i++) {
    Tensor start =
        t_filled(b, shape_without(space, dims), initial.at[i].dtype, initial.at[i].value);
    PUSH(b, outputs, access_along(b, start, dims_list(b, all_dims(space.rank) & ~dims)));
  }
  return begin_loops(b, space, accesses, outputs);
}

Tensor t_copy_along(Builder *b, Access input, Shape shape) {
  Access output = access_broadcast(b, t_empty(b, shape, input.tensor.dtype), shape);
  Loops loops = begin_loops(b, shape, ACCESSES(input), ACCESSES(output));
  return end_map(b, &loops, loops.in[0]);
}

Tensor t_contract(Builder *b, Shape space, Access lhs, Access rhs, Shape shape) {
  Dtype dtype = lhs.tensor.dtype;
  Tensor zeros = t_full(b, shape, compute_dtype(dtype), 0);
  Access output = access_along(b, zeros, dims_list(b, all_dims(shape.rank)));
  Loops loops = begin_loops(b, space, ACCESSES(lhs, rhs), ACCESSES(output));
  MlirValue x = s_convert(b, loops.in[0], dtype, zeros.dtype);
  MlirValue y = s_convert(b, loops.in[1], rhs.tensor.dtype, zeros.dtype);
  return end_map(b, &loops, s_add(b, loops.out[0], s_mul(b, x, y)));
}

Tensor build_named(Builder *b, const char *name, Values inputs, Tensor output, Attrs attrs) {
  Values operands = COPY(b, inputs);
  PUSH(b, operands, output.value);
  MlirOperation op = build_op(b, (OpSpec){name, operands, TYPES(type_of(output.value)), attrs,
                                          INTS(inputs.count, 1), .regions = 1});
  mlirLinalgFillBuiltinNamedOpRegion(op);
  output.value = result(op, 0);
  return output;
}
