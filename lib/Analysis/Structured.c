// Answers questions about indexing maps, bodies, reassociations and slices.
#include "Analysis/Structured.h"
#include "Support/Scalar.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/BuiltinAttributes.h>

static void check_result_map(Builder *b, const Generic *g, int position) {
  bool valid = !reads_window(g, position);
  for (int loop = 0; loop < g->loops; loop++) {
    int count = 0;
    for (int dim = 0; dim < rank_of(g->operands.at[position]); dim++)
      count += loop_at(g, position, dim) == loop;
    valid &= count == !g->is_reduction[loop];
  }
  if (!valid)
    fail(b, "cannot compile a linalg op unless each parallel loop indexes its result exactly once");
}

Generic read_generic(Builder *b, MlirOperation op) {
  MlirAttribute iterators = get_attr(op, "iterator_types");
  MlirAttribute maps = get_attr(op, "indexing_maps");
  MlirAttribute reduction = parse_attr(b, "#linalg.iterator_type<reduction>");
  Generic g = {.op = op,
               .operands = operands_of(b, op),
               .inputs = operand_count(op) - result_count(op),
               .loops = (int)mlirArrayAttrGetNumElements(iterators),
               .body = body_of(op)};
  if (g.inputs != operand_segment(b, op, 0).count || !result_count(op))
    fail(b, "cannot compile a linalg op on memrefs: the back end takes linalg on tensors");
  g.is_reduction = NEW(b, bool, g.loops);
  for (int i = 0; i < g.loops; i++) {
    g.is_reduction[i] = mlirAttributeEqual(mlirArrayAttrGetElement(iterators, i), reduction);
    g.reductions += g.is_reduction[i];
  }
  g.maps = NEW(b, MlirAffineMap, g.operands.count);
  for (int i = 0; i < g.operands.count; i++)
    g.maps[i] = mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(maps, i));
  for (int i = g.inputs; i < g.operands.count; i++)
    check_result_map(b, &g, i);
  return g;
}

int loop_at(const Generic *g, int position, int dim) {
  MlirAffineExpr index = mlirAffineMapGetResult(g->maps[position], dim);
  return mlirAffineExprIsADim(index) ? (int)mlirAffineDimExprGetPosition(index) : -1;
}

int dim_with(const Generic *g, int position, int loop) {
  for (int dim = 0; dim < mlirAffineMapGetNumResults(g->maps[position]); dim++)
    if (loop_at(g, position, dim) == loop)
      return dim;
  return -1;
}

bool uses_loop(const Generic *g, int position, int loop) {
  for (int dim = 0; dim < mlirAffineMapGetNumResults(g->maps[position]); dim++)
    if (mlirAffineExprIsFunctionOfDim(mlirAffineMapGetResult(g->maps[position], dim), loop))
      return true;
  return false;
}

bool reads_window(const Generic *g, int position) {
  for (int dim = 0; dim < mlirAffineMapGetNumResults(g->maps[position]); dim++)
    if (mlirAffineExprIsABinary(mlirAffineMapGetResult(g->maps[position], dim)))
      return true;
  return false;
}

void find_extent(Builder *b, const Generic *g, int loop, int *position, int *dim) {
  *position = -1;
  for (int i = g->operands.count - 1; i >= 0; i--) {
    int candidate = dim_with(g, i, loop);
    if (candidate < 0)
      continue;
    bool is_static = shape_of(b, g->operands.at[i]).at[candidate] != DYNAMIC;
    if (*position < 0 || is_static) {
      *position = i;
      *dim = candidate;
    }
    if (is_static)
      return;
  }
  if (*position < 0)
    fail(b, "no operand gives the extent of loop %d", loop);
}

int64_t static_extent(Builder *b, const Generic *g, int loop) {
  int position = 0;
  int dim = 0;
  find_extent(b, g, loop, &position, &dim);
  return shape_of(b, g->operands.at[position]).at[dim];
}

int64_t static_iterations(Builder *b, const Generic *g, Ints loops) {
  int64_t product = 1;
  for (int i = 0; i < loops.count; i++) {
    int64_t extent = static_extent(b, g, (int)loops.at[i]);
    if (extent == DYNAMIC || __builtin_mul_overflow(product, extent, &product))
      return DYNAMIC;
  }
  return product;
}

bool spans_loops(Builder *b, const Generic *g, int position, int count) {
  Ints shape = shape_of(b, g->operands.at[position]);
  int dim = 0;
  for (int loop = 0; loop <= count; loop++) {
    while (dim < shape.count && shape.at[dim] == 1)
      dim++;
    if (loop == count || static_extent(b, g, loop) == 1)
      continue;
    if (dim == shape.count || loop_at(g, position, dim) != loop)
      return false;
    dim++;
  }
  return dim == shape.count;
}

MlirAffineExpr shifted_loop(Builder *b, int loop, int other, int64_t factor) {
  MlirAffineExpr step = mlirAffineMulExprGet(mlirAffineDimExprGet(b->context, other),
                                             mlirAffineConstantExprGet(b->context, factor));
  return mlirAffineAddExprGet(mlirAffineDimExprGet(b->context, loop), step);
}

int64_t block_of_index(MlirAffineExpr index) {
  bool is_blocked = mlirAffineExprIsAFloorDiv(index) &&
                    mlirAffineExprIsADim(mlirAffineBinaryOpExprGetLHS(index)) &&
                    mlirAffineExprIsAConstant(mlirAffineBinaryOpExprGetRHS(index));
  int64_t block =
      is_blocked ? mlirAffineConstantExprGetValue(mlirAffineBinaryOpExprGetRHS(index)) : 1;
  return block > 0 ? block : 1;
}

Ints loops_of_kind(Builder *b, const Generic *g, bool are_reductions) {
  Ints loops = {0};
  for (int loop = 0; loop < g->loops; loop++)
    if (g->is_reduction[loop] == are_reductions)
      PUSH(b, loops, loop);
  return loops;
}

bool only_copies(const Generic *g) {
  MlirOperation first = mlirBlockGetFirstOperation(g->body);
  return !g->reductions && op_is(first, "linalg.yield") && operand_count(first) == 1;
}

bool may_trap(Builder *b, MlirOperation generic) {
  static const char divisions[] = "arith.ceildivsi arith.ceildivui arith.divsi arith.divui "
                                  "arith.floordivsi arith.remsi arith.remui";
  Ops body = ops_in(b, body_of(generic));
  for (int i = 0; i < body.count; i++) {
    int64_t divisor = 0;
    if (!is_listed(body.at[i], "arith. math. linalg.") ||
        (is_listed(body.at[i], divisions) &&
         !(constant_int(operand(body.at[i], 1), &divisor) && divisor > 0)))
      return true;
  }
  return false;
}

// Whether `value` is the body's argument at `position`, or that argument widened.
static bool is_argument(const Generic *g, MlirValue value, int position) {
  if (op_is(definer(value), "arith.extf") || op_is(definer(value), "arith.extsi"))
    value = operand(definer(value), 0);
  return same_value(value, mlirBlockGetArgument(g->body, position));
}

static bool sums_products(const Generic *g, const char *add, const char *multiply) {
  if (g->inputs != 2 || g->operands.count != 3 || !g->reductions)
    return false;
  MlirOperation sum = definer(operand(mlirBlockGetTerminator(g->body), 0));
  if (!op_is(sum, add))
    return false;
  int acc = is_argument(g, operand(sum, 0), 2) ? 0 : 1;
  MlirOperation product = definer(operand(sum, 1 - acc));
  if (!is_argument(g, operand(sum, acc), 2) || !op_is(product, multiply))
    return false;
  int first = is_argument(g, operand(product, 0), 0) ? 0 : 1;
  return is_argument(g, operand(product, first), 0) &&
         is_argument(g, operand(product, 1 - first), 1);
}

bool multiplies_and_adds(const Generic *g) { return sums_products(g, "arith.addf", "arith.mulf"); }

bool multiplies_and_adds_i32(const Generic *g) {
  return sums_products(g, "arith.addi", "arith.muli") &&
         bit_width(type_of(g->operands.at[2])) == 32;
}

bool is_reshape(MlirOperation op) {
  return op_is(op, "tensor.expand_shape") || op_is(op, "tensor.collapse_shape") ||
         op_is(op, "tensor.cast");
}

Ints reassociation_group(Builder *b, MlirOperation op, int narrow_dim) {
  return attr_ints(b, mlirArrayAttrGetElement(get_attr(op, "reassociation"), narrow_dim));
}

Ints sized_dims(Builder *b, MlirOperation op, int narrow_dim) {
  Ints wide = shape_of(b, op_is(op, "tensor.expand_shape") ? result(op, 0) : operand(op, 0));
  Ints group = reassociation_group(b, op, narrow_dim);
  Ints sized = {0};
  for (int i = 0; i < group.count; i++)
    if (wide.at[group.at[i]] != 1)
      PUSH(b, sized, group.at[i]);
  return sized;
}

Values mixed_values(Builder *b, MlirOperation op, const char *attr, Values dynamic) {
  Ints numbers = attr_ints(b, get_attr(op, attr));
  Values values = {0};
  for (int i = 0, next = 0; i < numbers.count; i++)
    PUSH(b, values, numbers.at[i] == DYNAMIC ? dynamic.at[next++] : s_index(b, numbers.at[i]));
  return values;
}

Ints kept_dims(Builder *b, MlirOperation op, MlirValue slice) {
  Ints sizes = attr_ints(b, get_attr(op, "static_sizes"));
  Ints shape = shape_of(b, slice);
  Ints kept = {0};
  for (int dim = 0; dim < sizes.count && kept.count < shape.count; dim++)
    if (sizes.at[dim] != 1 || shape.at[kept.count] == 1)
      PUSH(b, kept, dim);
  return kept;
}
