// Classifies ops for fusion, and maps a read of a result to reads of the operands.
#include "Transforms/Fusion/Reads.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Kernels.h"
#include "Dialect/Tallow/Attributes.h"

#include <mlir-c/BuiltinAttributes.h>

// A body of index arithmetic up to this long is cheaper to repeat than to store and load.
enum { CHEAP_BODY_OPS = 8 };

static const struct {
  const char *op;
  OpKind kind;
} kinds[] = {
    {"linalg.pack", .kind = PACK},
    {"linalg.unpack", .kind = VIEW},
    {"tensor.cast", .kind = VIEW},
    {"tensor.collapse_shape", .kind = VIEW},
    {"tensor.concat", .kind = ELEMENTWISE},
    {"tensor.empty", .kind = VIEW},
    {"tensor.expand_shape", .kind = VIEW},
    {"tensor.extract_slice", .kind = VIEW},
    {"tensor.from_elements", .kind = VIEW},
    {"tensor.generate", .kind = ELEMENTWISE},
    {"tensor.insert_slice", .kind = ELEMENTWISE},
    {"tensor.pad", .kind = VIEW},
    {"tensor.splat", .kind = VIEW},
};

static bool is_index_pattern(Builder *b, MlirOperation op) {
  Values inputs = values_used_by(b, op);
  for (int i = 0; i < inputs.count; i++)
    if (is_tensor(inputs.at[i]) && !op_is(definer(inputs.at[i]), "tensor.empty"))
      return false;
  Ops body = ops_under(b, op);
  for (int i = 0; i < body.count; i++)
    if (!op_in_dialect(body.at[i], "arith") && !op_in_dialect(body.at[i], "linalg"))
      return false;
  return body.count <= CHEAP_BODY_OPS;
}

OpKind kind_of(Builder *b, MlirOperation op) {
  if (get_attr(op, ATTR_IN_PLACE).ptr)
    return HOST_OP; // its operands are stored, and then it joins the kernel of its source
  if (get_attr(op, ATTR_DECODE).ptr && is_listed(op, "linalg.generic tensor.concat"))
    return VIEW;
  if (op_is(op, "linalg.generic")) {
    Generic g = read_generic(b, op);
    if (get_attr(op, ATTR_QUADS).ptr)
      return VIEW;
    if (contractions_in(b, (Ops){&op, 1}).count || strategy_of(op) == BLOCK_SUM)
      return CONTRACTION;
    if (g.reductions)
      return REDUCTION;
    return result_count(op) == 1 && (only_copies(&g) || strategy_of(op) == REMATERIALIZE ||
                                     get_attr(op, ATTR_BATCH_GATHER).ptr || is_index_pattern(b, op))
               ? VIEW
               : ELEMENTWISE;
  }
  if (op_is(op, "arith.constant")) {
    MlirAttribute value = get_attr(op, "value");
    bool is_splat = mlirAttributeIsADenseElements(value) && mlirDenseElementsAttrIsSplat(value);
    return is_splat && !is_complex(type_of(result(op, 0))) ? VIEW : HOST_OP;
  }
  for (int i = 0; i < COUNT(kinds); i++)
    if (op_is(op, kinds[i].op))
      return kinds[i].kind;
  return HOST_OP;
}

static Read in_new_frame(Builder *b, MlirValue input, Read read) {
  read.frame = allocate(b, 1);
  read.axes = (Ints){0};
  for (int dim = 0; dim < rank_of(input); dim++)
    PUSH(b, read.axes, OTHER_AXIS);
  return read;
}

static bool needs_stored_inputs(MlirOperation op) {
  Strategy strategy = strategy_of(op);
  return strategy == PACKED_MATMUL || strategy == WINOGRAD || strategy == DEPTHWISE ||
         strategy == LONG_DEPTHWISE || get_attr(op, ATTR_QUADS).ptr;
}

static Read through_generic(Builder *b, MlirOperation op, int position, Read read) {
  Generic g = read_generic(b, op);
  if (!g.reductions && mlirAffineMapEqual(g.maps[position], g.maps[g.inputs]))
    return read;
  MlirValue input = g.operands.at[position];
  Read next = in_new_frame(b, input, read);
  int plain_dims = 0;
  for (int dim = 0; dim < next.axes.count; dim++) {
    int loop = loop_at(&g, position, dim);
    if (loop >= 0 && !g.is_reduction[loop])
      next.axes.at[dim] = read.axes.at[dim_with(&g, g.inputs, loop)];
    plain_dims +=
        (loop >= 0 && dim_with(&g, position, loop) == dim) || shape_of(b, input).at[dim] == 1;
  }
  bool is_input = position < g.inputs;
  bool is_split = strategy_of(op) == PARTIAL; // its parts do not overlap, as windows do
  for (int loop = 0; loop < g.loops; loop++)
    if (is_input || !g.is_reduction[loop])
      next.repeated |=
          (is_split ? !uses_loop(&g, position, loop) : dim_with(&g, position, loop) < 0) &&
          static_extent(b, &g, loop) != 1;
  next.one_to_one &= !g.reductions && !next.repeated && plain_dims == next.axes.count &&
                     !reads_window(&g, position);
  next.in_reduction |= g.reductions && is_input;
  next.from_memory = is_input && needs_stored_inputs(op);
  next.takes_decoding = position == 1 && strategy_of(op) == PACKED_MATMUL;
  if (get_attr(op, ATTR_DECODE).ptr)
    next.takes_decoding = read.takes_decoding;
  next.takes_padding = strategy_of(op) == WINOGRAD || strategy_of(op) == DEPTHWISE;
  return next;
}

// A dimension keeps its index through a reshape that only adds or drops unit dimensions beside it.
static Read through_reshape(Builder *b, MlirOperation op, Read read) {
  bool expands = op_is(op, "tensor.expand_shape");
  Read next = in_new_frame(b, operand(op, 0), read);
  for (int narrow = 0; narrow < (expands ? next.axes.count : read.axes.count); narrow++) {
    Ints sized = sized_dims(b, op, narrow);
    if (sized.count == 1)
      next.axes.at[expands ? narrow : sized.at[0]] = read.axes.at[expands ? sized.at[0] : narrow];
  }
  return next;
}

// A dimension keeps its index through a slice that takes it from the start, in steps of one.
static Read through_slice(Builder *b, MlirOperation op, Read read) {
  Read next = in_new_frame(b, operand(op, 0), read);
  next.one_to_one = false;
  next.is_sliced = true;
  Ints offsets = attr_ints(b, get_attr(op, "static_offsets"));
  Ints strides = attr_ints(b, get_attr(op, "static_strides"));
  for (int dim = 0; next.axes.count == read.axes.count && dim < next.axes.count; dim++)
    if (offsets.at[dim] == 0 && strides.at[dim] == 1)
      next.axes.at[dim] = read.axes.at[dim];
  return next;
}

Read read_through(Builder *b, MlirOperation op, int position, MlirValue input, Read read) {
  bool is_operand = position < operand_count(op);
  if (is_operand && op_is(op, "linalg.generic"))
    return through_generic(b, op, position, read);
  if (op_is(op, "tensor.expand_shape") || op_is(op, "tensor.collapse_shape"))
    return through_reshape(b, op, read);
  if (op_is(op, "tensor.extract_slice") && position == 0)
    return through_slice(b, op, read);
  if (op_is(op, "tensor.cast"))
    return read;
  Read next = in_new_frame(b, input, read);
  next.one_to_one = false;
  next.repeated |=
      !is_operand && !get_attr(op, ATTR_READS_ONCE).ptr; // a tensor.extract in the op's body
  return next;
}
