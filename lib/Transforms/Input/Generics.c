// Small rewrites of one linalg.generic and what feeds it.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Support/Scalar.h"
#include "Transforms/Input/Input.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/BuiltinAttributes.h>

static void write_operands(Builder *b, const Generic *g) {
  Attributes maps = {0};
  for (int i = 0; i < g->operands.count; i++)
    PUSH(b, maps, mlirAffineMapAttrGet(g->maps[i]));
  set_attr(g->op, "indexing_maps", array_attr(b, maps));
  mlirOperationSetOperands(g->op, g->operands.count, g->operands.at);
}

static bool depends_on(Builder *b, Map *seen, MlirValue value, MlirValue argument) {
  MlirOperation op = definer(value);
  if (!op.ptr || block_of(value).ptr != block_of(argument).ptr || map_get(seen, op.ptr))
    return same_value(value, argument);
  map_put(b, seen, op.ptr, op.ptr);
  Values inputs = values_used_by(b, op);
  for (int i = 0; i < inputs.count; i++)
    if (depends_on(b, seen, inputs.at[i], argument))
      return true;
  return false;
}

// torch-mlir finds a maximum together with its index, even where that is not wanted.
bool drop_unused_results(Builder *b, MlirOperation generic) {
  if (result_count(generic) != 2 || is_used(result(generic, 0)) == is_used(result(generic, 1)))
    return false;
  Generic g = read_generic(b, generic);
  int kept = is_used(result(generic, 1));
  int dropped = g.inputs + !kept;
  Values yielded = yielded_values(b, g.body);
  if (!g.reductions || only_listed(b, ops_under(b, generic), "cf.assert").count ||
      depends_on(b, &(Map){0}, yielded.at[kept], mlirBlockGetArgument(g.body, dropped)))
    return false;
  g.maps[g.inputs] = g.maps[g.inputs + kept];
  Generator one =
      begin_generic(b, drop_entry(b, g.operands, dropped), g.maps, loops_of_kind(b, &g, true));
  Values arguments = COPY(b, ((Values){one.in.at, g.inputs}));
  for (int i = 0; i < 2; i++)
    PUSH(b, arguments,
         i == kept ? one.in.at[g.inputs]
                   : build_value(b, "ub.poison", type_of(yielded.at[i]), (Values){0}));
  MlirValue element = clone_block(b, g.body, arguments).at[kept];
  mlirValueReplaceAllUsesOfWith(result(generic, kept), end_generate(b, &one, element));
  return true;
}

// TOSA has no scalars, so its numbers come as tensors.
bool inline_splats(Builder *b, MlirOperation generic) {
  bool has_changed = false;
  for (int i = 0; i < operand_count(generic) - result_count(generic); i++) {
    MlirOperation source = definer(operand(generic, i));
    MlirValue argument = mlirBlockGetArgument(body_of(generic), i);
    if (!op_is(source, "arith.constant") || !is_tensor(result(source, 0)) || !is_used(argument) ||
        is_complex(type_of(argument)) || element_count(b, result(source, 0)) != 1 ||
        !mlirAttributeIsADenseElements(get_attr(source, "value")) ||
        read_generic(b, generic).reductions)
      continue;
    MlirAttribute number = mlirDenseElementsAttrGetSplatValue(get_attr(source, "value"));
    mlirValueReplaceAllUsesOfWith(argument,
                                  build_value_with(b, "arith.constant", type_of(argument),
                                                   (Values){0}, ATTRS({"value", number})));
    has_changed = true;
  }
  return has_changed;
}

// What the tensor is copies of, one after another, if it is a broadcast along its leading dims.
static MlirValue repeated_in(Builder *b, MlirValue tensor) {
  while (is_reshape(definer(tensor)))
    tensor = operand(definer(tensor), 0);
  if (!op_is(definer(tensor), "linalg.generic"))
    return (MlirValue){0};
  Generic g = read_generic(b, definer(tensor));
  if (g.inputs != 1 || !only_copies(&g) || !is_used(mlirBlockGetArgument(g.body, 0)) ||
      !is_tensor(g.operands.at[0]) || !has_static_shape(g.operands.at[0]) ||
      !mlirAffineMapIsIdentity(g.maps[1]) || reads_window(&g, 0))
    return (MlirValue){0};
  Ints shape = shape_of(b, g.operands.at[0]);
  int loop = g.loops - 1;
  for (int dim = shape.count - 1; dim >= 0; dim--) {
    while (loop >= 0 && static_extent(b, &g, loop) == 1)
      loop--;
    if (shape.at[dim] != 1 && (loop < 0 || loop_at(&g, 0, dim) != loop))
      return (MlirValue){0};
    loop -= shape.at[dim] != 1;
  }
  while (loop >= 0 && static_extent(b, &g, loop) == 1)
    loop--;
  return loop >= 0 ? g.operands.at[0] : (MlirValue){0};
}

// A batched matmul whose rhs is one weight, repeated, is a plain one with more rows.
bool fold_repeated_rhs(Builder *b, MlirOperation generic) {
  if (operand_count(generic) != 3)
    return false;
  Generic g = read_generic(b, generic);
  MlirValue matrix = multiplies_and_adds(&g) ? repeated_in(b, g.operands.at[1]) : (MlirValue){0};
  Ints shape = matrix.ptr ? shape_of(b, g.operands.at[1]) : (Ints){0};
  int batch = shape.count - 2;
  if (batch < 1 || shape.at[batch] <= 0 || shape.at[batch + 1] <= 0 ||
      shape.at[batch] * shape.at[batch + 1] != element_count(b, matrix))
    return false;
  for (int dim = 0; dim < shape.count; dim++)
    if (loop_at(&g, 1, dim) < 0 || (dim < batch && g.is_reduction[loop_at(&g, 1, dim)]))
      return false;
  matrix = reshape_static(b, matrix, tensor_type((Ints){shape.at + batch, 2}, element_of(matrix)));
  g.maps[1] = indexing_map(b, g.loops, INTS(loop_at(&g, 1, batch), loop_at(&g, 1, batch + 1)));
  g.operands.at[1] = matrix;
  write_operands(b, &g);
  return true;
}

// The exponent of a math.powf or math.fpowi, if it is a constant; or 0.
static double exponent_of(MlirOperation power) {
  MlirOperation op = definer(operand(power, 1));
  int64_t integer = 0;
  if (constant_int(operand(power, 1), &integer))
    return (double)integer;
  return op_is(op, "arith.constant") && mlirAttributeIsAFloat(get_attr(op, "value"))
             ? mlirFloatAttrGetValueDouble(get_attr(op, "value"))
             : 0;
}

// As PyTorch computes squares and cubes.
bool multiply_out_powers(Builder *b, MlirOperation generic) {
  Ops powers = only_listed(b, ops_in(b, body_of(generic)), "math.powf math.fpowi");
  bool has_changed = false;
  for (int i = 0; i < powers.count; i++) {
    double exponent = exponent_of(powers.at[i]);
    if (exponent != 2 && exponent != 3)
      continue;
    move_before(b, powers.at[i]);
    MlirValue x = operand(powers.at[i], 0);
    MlirValue square = s_mul(b, x, x);
    mlirValueReplaceAllUsesOfWith(result(powers.at[i], 0),
                                  exponent == 2 ? square : s_mul(b, square, x));
    has_changed = true;
  }
  return has_changed;
}
