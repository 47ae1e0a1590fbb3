// tallow-propagate-slices: where only one position of a tensor is read, as a classifier reads one
// token, computes only that. The slice moves up through the ops that treat positions alike.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Analysis/Windows.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Support/Scalar.h"

#include <mlir-c/AffineExpr.h>

// Of one dimension. It has several positions only where a reshape has merged a batch into it.
typedef struct {
  int dim;
  MlirValue offset, size, stride;
} Slice;

typedef struct {
  Builder *b;
  Map constant_ops, sizes;
  Map slices; // by op, for those that this pass has made
} Slicer;

static bool is_number(MlirValue x, int64_t number) {
  int64_t known = 0;
  return constant_int(x, &known) && known == number;
}

static bool spans(Window w, int dim, Values whole) {
  return is_number(w.offsets.at[dim], 0) && is_number(w.strides.at[dim], 1) &&
         are_equal_sizes(w.sizes.at[dim], whole.at[dim]);
}

static bool match_slice(Slicer *s, MlirOperation op, Slice *slice) {
  Builder *b = s->b;
  if (map_get(&s->slices, op.ptr)) {
    *slice = *(const Slice *)map_get(&s->slices, op.ptr);
    return true;
  }
  if (!op_is(op, "tensor.extract_slice"))
    return false;
  move_before(b, op);
  Values whole = sizes_of(b, &s->sizes, operand(op, 0));
  Window w = read_window(b, op);
  int count = 0;
  for (int dim = 0; dim < whole.count; dim++)
    if (!spans(w, dim, whole)) {
      *slice = (Slice){dim, w.offsets.at[dim], w.sizes.at[dim], s_index(b, 1)};
      count++;
    }
  return count == 1 && is_number(slice->size, 1) && slice->dim < whole.count - 1;
}

// If all readers of the tensor take the same slice in its block, gives the first of them.
static MlirOperation common_slice(Slicer *s, MlirValue tensor, Slice *slice) {
  Ops users = users_of(s->b, tensor);
  MlirOperation first = {0};
  for (int i = 0; i < users.count; i++) {
    Slice own;
    if (mlirOperationGetBlock(users.at[i]).ptr != block_of(tensor).ptr ||
        !match_slice(s, users.at[i], &own) ||
        (i &&
         (own.dim != slice->dim || !are_equal_sizes(own.offset, slice->offset) ||
          !are_equal_sizes(own.size, slice->size) || !are_equal_sizes(own.stride, slice->stride))))
      return (MlirOperation){0};
    if (!i || mlirOperationIsBeforeInBlock(users.at[i], first)) {
      first = users.at[i];
      *slice = own;
    }
  }
  return first;
}

static Values sliced_sizes(Slicer *s, MlirValue tensor, Slice slice) {
  Values sizes = COPY(s->b, sizes_of(s->b, &s->sizes, tensor));
  sizes.at[slice.dim] = slice.size;
  return sizes;
}

static MlirValue build_slice(Slicer *s, MlirValue tensor, Slice slice) {
  Builder *b = s->b;
  Values sizes = sliced_sizes(s, tensor, slice);
  if (op_is(definer(tensor), "tensor.empty"))
    return build_empty(b, sizes, element_of(tensor));
  Values offsets = {0};
  Values strides = {0};
  for (int dim = 0; dim < sizes.count; dim++) {
    PUSH(b, offsets, dim == slice.dim ? slice.offset : s_index(b, 0));
    PUSH(b, strides, dim == slice.dim ? slice.stride : s_index(b, 1));
  }
  MlirOperation op = definer(build_extraction(b, tensor, (Window){offsets, sizes, strides}));
  Slice *kept = NEW(b, Slice, 1);
  *kept = slice;
  map_put(b, &s->slices, op.ptr, kept);
  return result(op, 0);
}

//===- One rule for each kind of op. It gives the slice of the op's result, or null
//------------===//

// A weight is never sliced, since that would copy it. Nor is a product of two activations: it may
// be part of attention, which is fused only as a whole.
static bool can_slice_loop(Slicer *s, const Generic *g, int loop) {
  int activations = 0;
  for (int i = 0; i < g->inputs; i++) {
    MlirValue input = g->operands.at[i];
    bool is_fixed = !is_tensor(input) || is_constant(&s->constant_ops, input);
    activations += !is_fixed;
    for (int dim = 0; dim < rank_of(input); dim++)
      if (mlirAffineExprIsFunctionOfDim(mlirAffineMapGetResult(g->maps[i], dim), loop) &&
          (dim != dim_with(g, i, loop) || (is_fixed && g->reductions)))
        return false;
  }
  return (!g->reductions || activations == 1) && !may_trap(s->b, g->op) &&
         !only_listed(s->b, ops_in(s->b, g->body), "linalg.index").count &&
         !get_attr(g->op, ATTR_SOFTMAX).ptr && !get_attr(g->op, ATTR_KEY_RANGE).ptr &&
         !strategy_of(g->op);
}

static MlirValue slice_generic(Slicer *s, MlirOperation op, Slice slice) {
  Builder *b = s->b;
  Generic g = read_generic(b, op);
  int loop = loop_at(&g, g.inputs, slice.dim);
  if (loop < 0 || !can_slice_loop(s, &g, loop))
    return (MlirValue){0};
  for (int i = 0; i < g.operands.count; i++) {
    slice.dim = dim_with(&g, i, loop);
    if (slice.dim >= 0)
      g.operands.at[i] = build_slice(s, g.operands.at[i], slice);
  }
  MlirOperation copy = insert_op(b, mlirOperationClone(op));
  for (int i = 0; i < g.operands.count; i++)
    mlirOperationSetOperand(copy, i, g.operands.at[i]);
  mlirValueSetType(result(copy, 0), type_of(g.operands.at[g.inputs]));
  return result(copy, 0);
}

// Of other dimensions, as a norm takes to estimate its mean.
static MlirValue slice_window(Slicer *s, MlirOperation op, Slice slice) {
  Builder *b = s->b;
  Window w = read_window(b, op);
  if (rank_of(result(op, 0)) != w.sizes.count ||
      !spans(w, slice.dim, sizes_of(b, &s->sizes, operand(op, 0))))
    return (MlirValue){0};
  w.sizes.at[slice.dim] = slice.size;
  return build_extraction(b, build_slice(s, operand(op, 0), slice), w);
}

static MlirValue reshape_like(Builder *b, MlirOperation op, MlirValue source, Values sizes) {
  Values operands = COPY(b, VALUES(source));
  Attrs attrs = COPY(b, ATTRS({"reassociation", get_attr(op, "reassociation")}));
  if (op_is(op, "tensor.expand_shape"))
    PUSH(b, attrs, (Attr){"static_output_shape", split_list(b, sizes, &operands, &(Ints){0})});
  return build_value_with(b, op_name(op), sized_type(b, sizes, element_of(source)), operands,
                          attrs);
}

static MlirValue slice_expansion(Slicer *s, MlirOperation op, Slice slice) {
  Builder *b = s->b;
  Values wide = sizes_of(b, &s->sizes, result(op, 0));
  for (int narrow = 0; narrow < rank_of(operand(op, 0)); narrow++) {
    Ints dims = sized_dims(b, op, narrow);
    if (!dims.count || dims.at[dims.count - 1] != slice.dim || dims.count > 2 ||
        (dims.count == 2 && !is_number(slice.size, 1)))
      continue;
    Slice source = {narrow, slice.offset, slice.size, slice.stride};
    if (dims.count == 2)
      source = (Slice){narrow, slice.offset, wide.at[dims.at[0]], wide.at[slice.dim]};
    MlirValue sliced = build_slice(s, operand(op, 0), source);
    return reshape_like(b, op, sliced, sliced_sizes(s, result(op, 0), slice));
  }
  return (MlirValue){0};
}

static MlirValue slice_collapse(Slicer *s, MlirOperation op, Slice slice) {
  Builder *b = s->b;
  Values wide = sizes_of(b, &s->sizes, operand(op, 0));
  Ints dims = sized_dims(b, op, slice.dim);
  Slice source = slice;
  if (dims.count == 2 && are_equal_sizes(wide.at[dims.at[0]], slice.size) &&
      are_equal_sizes(wide.at[dims.at[1]], slice.stride) && !is_number(slice.size, 1))
    source.size = source.stride = s_index(b, 1);
  else if (dims.count != 1)
    return (MlirValue){0};
  source.dim = (int)dims.at[dims.count - 1];
  MlirValue sliced = build_slice(s, operand(op, 0), source);
  return reshape_like(b, op, sliced, sliced_sizes(s, result(op, 0), slice));
}

//===- The pass -------------------------------------------------------------------------------===//

// The slice becomes one of all that is left, and so still drops the dimensions that it did.
static void read_from(Slicer *s, MlirOperation user, MlirValue sliced, int dim) {
  Builder *b = s->b;
  if (same_type(type_of(result(user, 0)), type_of(sliced))) {
    mlirValueReplaceAllUsesOfWith(result(user, 0), sliced);
    return;
  }
  move_before(b, user);
  Values sizes = sizes_of(b, &s->sizes, sliced);
  MlirValue whole =
      build_slice(s, sliced, (Slice){dim, s_index(b, 0), sizes.at[dim], s_index(b, 1)});
  Values kept = {0};
  Ints dims = kept_dims(b, user, result(user, 0));
  for (int i = 0; i < dims.count; i++)
    PUSH(b, kept, sizes.at[dims.at[i]]);
  mlirValueSetType(whole, sized_type(b, kept, element_of(sliced)));
  mlirValueReplaceAllUsesOfWith(result(user, 0), cast_to_type(b, whole, type_of(result(user, 0))));
}

// Its ops' addresses are keys of the maps, so it is only cut loose, and erased at the end.
static void detach(Builder *b, Slicer *s, MlirOperation op) {
  move_before(b, op);
  for (int i = 0; i < operand_count(op); i++) {
    MlirValue input = operand(op, i);
    if (is_tensor(input))
      mlirOperationSetOperand(
          op, i,
          build_value(b, "tensor.empty", type_of(input), dynamic_sizes_of(b, &s->sizes, input)));
  }
}

static void propagate(Builder *b, MlirOperation function) {
  Slicer s = {b, find_constant_ops(b, function)};
  Ops ops = ops_in(b, body_of(function));
  for (int i = ops.count - 1; i >= 0; i--) {
    MlirOperation op = ops.at[i];
    Slice slice = {0};
    if (!is_listed(
            op, "linalg.generic tensor.expand_shape tensor.collapse_shape tensor.extract_slice") ||
        result_count(op) != 1 || map_get(&s.constant_ops, op.ptr))
      continue;
    MlirOperation first = common_slice(&s, result(op, 0), &slice);
    if (!first.ptr)
      continue;
    move_before(b, first); // which is after the checks that its position exists
    b->loc = mlirOperationGetLocation(op);
    MlirValue sliced = (op_is(op, "linalg.generic")         ? slice_generic
                        : op_is(op, "tensor.extract_slice") ? slice_window
                        : op_is(op, "tensor.expand_shape")  ? slice_expansion
                                                            : slice_collapse)(&s, op, slice);
    Ops users = sliced.ptr ? users_of(b, result(op, 0)) : (Ops){0};
    for (int j = 0; j < users.count; j++)
      read_from(&s, users.at[j], sliced, slice.dim);
    if (sliced.ptr)
      detach(b, &s, op);
  }
  erase_unused_ops(b, function);
}

const PassInfo propagate_slices_pass = {
    "tallow-propagate-slices",
    .summary = "Compute only the one position of a tensor that is read, such as a class token",
    .for_each = host_functions, .apply = propagate};
