// Matches the body of a dequantisation, and repeats the views behind it on each of its parts.
#include "Transforms/DataTiling/Dequantized.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Decoding.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Half.h"
#include "Support/Integers.h"
#include "Support/Scalar.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

enum { MAX_VIEWS = 16, MAX_BODY_OPS = 16 };

// The scalars of a body. Those that it lacks are null.
typedef struct {
  Generic g;
  MlirValue scale, zero_point, offset;
  bool is_unsigned;
} Formula;

static bool depends_on(const Generic *g, MlirValue value, int position) {
  MlirOperation op = definer(value);
  for (int i = 0; op.ptr && block_of(value).ptr == g->body.ptr && i < operand_count(op); i++)
    if (depends_on(g, operand(op, i), position))
      return true;
  return same_value(value, mlirBlockGetArgument(g->body, position));
}

// If `*value` is this op on the codes and a parameter, steps back to the codes and gives the other.
static MlirValue take_parameter(const Generic *g, MlirValue *value, const char *name) {
  MlirOperation op = definer(*value);
  if (!op_is(op, name))
    return (MlirValue){0};
  int side = !op_is(op, "arith.subi") && depends_on(g, operand(op, 1), 0);
  if (depends_on(g, operand(op, 1 - side), 0) || depends_on(g, operand(op, 1 - side), g->inputs))
    return (MlirValue){0};
  *value = operand(op, side);
  return operand(op, 1 - side);
}

static bool take_cast(MlirValue *value, const char *name) {
  bool matches = op_is(definer(*value), name);
  *value = matches ? operand(definer(*value), 0) : *value;
  return matches;
}

static bool match_formula(Builder *b, MlirOperation op, Formula *f) {
  if (!op_is(op, "linalg.generic") || result_count(op) != 1)
    return false;
  *f = (Formula){read_generic(b, op)};
  const Generic *g = &f->g;
  Ops body = ops_in(b, g->body);
  if (g->reductions || !g->inputs || !is_tensor(operand(op, 0)) ||
      !same_type(element_of(operand(op, 0)), int_type(b, 8)) ||
      !mlirAffineMapIsIdentity(g->maps[0]) || !mlirAffineMapIsIdentity(g->maps[g->inputs]) ||
      body.count > MAX_BODY_OPS || only_listed(b, body, "arith.").count != body.count - 1)
    return false;
  MlirValue value = operand(body.at[body.count - 1], 0);
  if (op_is(definer(value), "arith.truncf") && is_optional_cast(b, definer(value)))
    take_cast(&value, "arith.truncf");
  f->offset = take_parameter(g, &value, "arith.addf");
  f->scale = take_parameter(g, &value, "arith.mulf");
  if (!f->scale.ptr || !mlirTypeIsAF32(type_of(value)))
    return false;
  f->is_unsigned = take_cast(&value, "arith.uitofp");
  if (!f->is_unsigned && take_cast(&value, "arith.sitofp") && bit_width(type_of(value)) == 32) {
    f->zero_point = take_parameter(g, &value, "arith.subi");
    f->is_unsigned = take_cast(&value, "arith.extui");
    if (!f->is_unsigned)
      take_cast(&value, "arith.extsi");
  }
  return same_value(value, mlirBlockGetArgument(g->body, 0));
}

static bool pads_with_zero(MlirOperation op) {
  if (!op_is(op, "tensor.pad"))
    return false;
  MlirOperation number = definer(operand(mlirBlockGetTerminator(body_of(op)), 0));
  return op_is(number, "arith.constant") && mlirAttributeIsAFloat(get_attr(number, "value")) &&
         mlirFloatAttrGetValueDouble(get_attr(number, "value")) == 0;
}

bool is_dequantized(Builder *b, MlirValue tensor) {
  MlirOperation op = definer(tensor);
  for (int i = 0; i < MAX_VIEWS && (is_view(b, op) || pads_with_zero(op)); i++)
    op = definer(operand(op, 0));
  return match_formula(b, op, &(Formula){0});
}

//===- Parameters -----------------------------------------------------------------------------===//

static Ints blocks_of(Builder *b, const Generic *g, MlirValue scalar) {
  Ints blocks = {NEW(b, int64_t, g->loops + 1), g->loops};
  for (int i = 1; i < g->inputs; i++)
    for (int dim = 0; depends_on(g, scalar, i) && dim < rank_of(g->operands.at[i]); dim++) {
      MlirAffineExpr index = mlirAffineMapGetResult(g->maps[i], dim);
      for (int loop = 0; loop < g->loops; loop++)
        if (mlirAffineExprIsFunctionOfDim(index, loop) && static_extent(b, g, loop) != 1)
          blocks.at[loop] = common_divisor(blocks.at[loop], block_of_index(index));
    }
  return blocks;
}

static Parameter parameter_for(DataTiler *p, const Generic *g, MlirValue scalar) {
  Builder *b = p->b;
  Parameter parameter = {.blocks = {NEW(b, int64_t, g->loops + 1), g->loops}};
  if (!scalar.ptr || constant_int(scalar, &parameter.constant))
    return parameter;
  Values operands = {0};
  Values arguments = {0};
  LIST(MlirAffineMap) maps = {0};
  for (int i = 1; i < g->inputs; i++)
    if (depends_on(g, scalar, i)) {
      PUSH(b, operands, g->operands.at[i]);
      PUSH(b, arguments, mlirBlockGetArgument(g->body, i));
      PUSH(b, maps, g->maps[i]);
    }
  PUSH(b, operands, build_empty(b, sizes_of(b, &p->sizes, result(g->op, 0)), type_of(scalar)));
  PUSH(b, maps, g->maps[g->inputs]);
  Generator view = begin_generic(b, operands, maps.at, (Ints){0});
  set_attr(view.op, ATTR_DECODE, unit_attr(b));
  Map copies = {0};
  map_put(b, &copies, scalar.ptr, scalar.ptr);
  map_put_values(b, &copies, arguments, (Values){view.in.at, arguments.count});
  Ops body = ops_in(b, g->body);
  for (int i = 0; i < body.count - 1; i++) {
    bool is_possible = true;
    for (int j = 0; j <= g->inputs; j++)
      is_possible &= !depends_on(g, result(body.at[i], 0), j) || depends_on(g, scalar, j);
    if (is_possible)
      clone_mapped(b, body.at[i], &copies);
  }
  parameter.tensor = end_generate(b, &view, map_get_value(&copies, scalar));
  parameter.tensor = cast_to_type(b, parameter.tensor,
                                  with_element(b, type_of(result(g->op, 0)), type_of(scalar)));
  parameter.blocks = blocks_of(b, g, scalar);
  return parameter;
}

static int64_t collapsed_block(Ints shape, Ints blocks, Ints group) {
  int64_t block = 1;
  bool is_known = true;
  for (int i = group.count - 1; i >= 0; i--) {
    int64_t size = known_or(shape.at[group.at[i]], 0);
    if (blocks.at[group.at[i]] != WHOLE_DIM)
      return is_known && size ? block * common_divisor(blocks.at[group.at[i]], size) : block;
    is_known &= size > 0;
    block *= is_known ? size : 1;
  }
  return WHOLE_DIM;
}

static void expand_block(Ints shape, int64_t block, Ints group, Ints blocks) {
  for (int i = group.count - 1; i >= 0; i--) {
    int64_t size = shape.at[group.at[i]];
    bool is_within = block == WHOLE_DIM || (size > 0 && block % size == 0);
    blocks.at[group.at[i]] = is_within ? WHOLE_DIM : size > 0 ? common_divisor(block, size) : 1;
    block = !is_within ? 1 : block == WHOLE_DIM ? WHOLE_DIM : block / size;
  }
}

static Ints blocks_after(Builder *b, MlirOperation view, Ints blocks) {
  Ints shape = shape_of(b, result(view, 0));
  Ints after = {NEW(b, int64_t, shape.count + 1), shape.count};
  if (op_is(view, "tensor.expand_shape")) {
    for (int dim = 0; dim < blocks.count; dim++)
      expand_block(shape, blocks.at[dim], reassociation_group(b, view, dim), after);
    return after;
  }
  for (int dim = 0; dim < shape.count; dim++) {
    if (op_is(view, "tensor.collapse_shape")) {
      after.at[dim] =
          collapsed_block(shape_of(b, operand(view, 0)), blocks, reassociation_group(b, view, dim));
      continue;
    }
    int source = source_dim(b, view, 0, dim, 1);
    if (source < 0) // a slice with gaps, or from anywhere
      source = (int)kept_dims(b, view, result(view, 0)).at[dim];
    int64_t block = blocks.at[source];
    bool is_aligned = block == WHOLE_DIM || source_dim(b, view, 0, dim, block) >= 0;
    after.at[dim] = shape.at[dim] == 1 ? WHOLE_DIM : is_aligned ? block : 1;
  }
  return after;
}

//===- Views ----------------------------------------------------------------------------------===//

static MlirValue repeat_view(DataTiler *p, MlirOperation view, MlirValue source) {
  Builder *b = p->b;
  MlirType type = with_element(b, type_of(result(view, 0)), element_of(source));
  if (op_is(view, "linalg.generic")) {
    Values sizes = dynamic_sizes_of(b, &p->sizes, result(view, 0));
    Values operands = VALUES(source, build_value(b, "tensor.empty", type, sizes));
    Generator copy = begin_generic(b, operands, read_generic(b, view).maps, (Ints){0});
    return end_generate(b, &copy, copy.in.at[0]);
  }
  Values operands = operands_of(b, view);
  operands.at[0] = source;
  return result(build_like(b, view, operands, TYPES(type)), 0);
}

static int paired_dim_after(Builder *b, MlirOperation view, int paired_dim) {
  for (int dim = 0; paired_dim != NO_DIM && dim < rank_of(result(view, 0)); dim++)
    if (source_dim(b, view, 0, dim, 2) == paired_dim)
      return dim;
  return NO_DIM;
}

static bool is_padded(Builder *b, MlirOperation pad, int dim) {
  return attr_ints(b, get_attr(pad, "static_low")).at[dim] ||
         attr_ints(b, get_attr(pad, "static_high")).at[dim];
}

// Says whether the parameter is the same all along the padded dimensions.
static bool pad_parameter(DataTiler *p, MlirOperation pad, Parameter *parameter) {
  Builder *b = p->b;
  Ints loops = {0};
  for (int dim = 0; dim < parameter->blocks.count; dim++) {
    if (is_padded(b, pad, dim) && parameter->blocks.at[dim] != WHOLE_DIM)
      return false;
    PUSH(b, loops, is_padded(b, pad, dim) ? -1 : dim);
  }
  if (!parameter->tensor.ptr)
    return true;
  MlirType element = element_of(parameter->tensor);
  Generator view = begin_generator(b, sizes_of(b, &p->sizes, result(pad, 0)), element,
                                   VALUES(parameter->tensor), &loops);
  set_attr(view.op, ATTR_DECODE, unit_attr(b));
  MlirValue padded = end_generate(b, &view, view.in.at[0]);
  parameter->tensor = cast_to_type(b, padded, with_element(b, type_of(result(pad, 0)), element));
  return true;
}

// The code of a real zero is the zero point. One that is no byte has no such code.
static MlirValue pad_codes(DataTiler *p, MlirOperation pad, Dequantized *x) {
  Builder *b = p->b;
  int64_t byte = x->zero_point.constant + (x->is_unsigned ? 0 : 128);
  if (x->offset.tensor.ptr || x->zero_point.tensor.ptr || byte < 0 || byte > UINT8_MAX ||
      !pad_parameter(p, pad, &x->scale))
    return (MlirValue){0};
  MlirValue zero = s_int(b, element_of(x->codes), x->zero_point.constant);
  MlirValue padded = repeat_view(p, pad, x->codes);
  fill_padding(b, definer(padded), zero);
  x->range = (Ints){0};
  return padded;
}

Dequantized split_dequantized(DataTiler *p, MlirValue tensor) {
  Builder *b = p->b;
  MlirOperation op = definer(tensor);
  Formula f;
  if (match_formula(b, op, &f)) {
    Cursor saved = move_before(b, op);
    Dequantized x = {operand(op, 0), f.is_unsigned, attr_ints(b, get_attr(op, ATTR_RANGE))};
    MlirAttribute paired = get_attr(op, ATTR_PAIRED_DIM);
    x.paired_dim = paired.ptr ? (int)attr_int(paired) : NO_DIM;
    x.codes = cast_to_type(b, x.codes, with_element(b, type_of(tensor), element_of(x.codes)));
    x.scale = parameter_for(p, &f.g, f.scale);
    x.zero_point = parameter_for(p, &f.g, f.zero_point);
    x.offset = parameter_for(p, &f.g, f.offset);
    b->cursor = saved;
    return x;
  }
  Dequantized x = split_dequantized(p, operand(op, 0));
  if (!x.codes.ptr)
    return x;
  Cursor saved = move_before(b, op);
  x.codes = op_is(op, "tensor.pad") ? pad_codes(p, op, &x) : repeat_view(p, op, x.codes);
  x.paired_dim = paired_dim_after(b, op, x.paired_dim);
  Parameter *parameters[] = {&x.scale, &x.zero_point, &x.offset};
  for (int i = 0; i < COUNT(parameters) && !op_is(op, "tensor.pad"); i++) {
    if (parameters[i]->tensor.ptr)
      parameters[i]->tensor = repeat_view(p, op, parameters[i]->tensor);
    parameters[i]->blocks = blocks_after(b, op, parameters[i]->blocks);
  }
  b->cursor = saved;
  return x;
}
