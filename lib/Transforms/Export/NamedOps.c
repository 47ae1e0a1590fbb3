// tallow-specialize-linalg: turns the linalg.generic ops that are transposes, matmuls, convolutions
// or pools into linalg's named ops, which are what other stacks match.
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Support/DeadCode.h"
#include "Support/Pass.h"
#include "Support/Scalar.h"
#include "Support/SparseEncoding.h"
#include "Transforms/Export/Reshape.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/Dialect/Linalg.h>

static MlirValue build_named_op(Builder *b, const char *name, Values operands, Attrs attrs) {
  MlirOperation op = build_op(
      b, (OpSpec){name, operands, TYPES(type_of(operands.at[2])), attrs, INTS(2, 1), .regions = 1});
  mlirLinalgFillBuiltinNamedOpRegion(op);
  return result(op, 0);
}

static bool has_map(Builder *b, const Generic *g, int position, Ints loops) {
  return mlirAffineMapEqual(g->maps[position], indexing_map(b, g->loops, loops));
}

//===- Transposes -----------------------------------------------------------------------------===//

static MlirValue build_transpose(Builder *b, MlirValue x, MlirValue output, Ints permutation) {
  MlirOperation op =
      build_op(b, (OpSpec){"linalg.transpose", VALUES(x, output), TYPES(type_of(output)),
                           ATTRS({"permutation", dense_i64_attr(b, permutation)}), .regions = 1});
  Cursor saved = move_to_end(b, add_block(b, op, 0, TYPES(element_of(x), element_of(x))));
  build_effect(b, "linalg.yield", VALUES(mlirBlockGetArgument(body_of(op), 0)));
  b->cursor = saved;
  return result(op, 0);
}

static MlirValue permute(Builder *b, Map *known, MlirValue x, Ints permutation) {
  Values sizes = {0};
  Ints shape = {0};
  for (int dim = 0; dim < permutation.count; dim++) {
    PUSH(b, shape, shape_of(b, x).at[permutation.at[dim]]);
    if (shape.at[dim] == DYNAMIC)
      PUSH(b, sizes, sizes_of(b, known, x).at[permutation.at[dim]]);
  }
  MlirValue empty = build_value(b, "tensor.empty", tensor_type(shape, element_of(x)), sizes);
  return build_transpose(b, x, empty, permutation);
}

static MlirValue as_transpose(Builder *b, Map *known, const Generic *g) {
  if (g->inputs != 1 || !only_copies(g) || !is_used(mlirBlockGetArgument(g->body, 0)) ||
      !mlirAffineMapIsPermutation(g->maps[0]) || !mlirAffineMapIsPermutation(g->maps[1]) ||
      mlirAffineMapEqual(g->maps[0], g->maps[1]))
    return (MlirValue){0};
  Ints permutation = {0};
  for (int dim = 0; dim < g->loops; dim++)
    PUSH(b, permutation, dim_with(g, 0, loop_at(g, 1, dim)));
  return permute(b, known, g->operands.at[0], permutation);
}

//===- Matmuls --------------------------------------------------------------------------------===//

// With exactly the body of a named matmul or convolution, on floats or on signed integers.
static bool is_product(Builder *b, const Generic *g) {
  if (multiplies_and_adds(g))
    return true;
  Ops body = ops_in(b, g->body);
  if (g->inputs != 2 || body.count != 3 || !op_is(body.at[0], "arith.muli") ||
      !op_is(body.at[1], "arith.addi") || bit_width(type_of(g->operands.at[2])) == 1)
    return false;
  const MlirValue wanted[] = {mlirBlockGetArgument(g->body, 0), mlirBlockGetArgument(g->body, 1),
                              mlirBlockGetArgument(g->body, 2), result(body.at[0], 0),
                              result(body.at[1], 0)};
  for (int i = 0; i < COUNT(wanted); i++)
    if (!same_value(operand(body.at[i / 2], i % 2), wanted[i]))
      return false;
  return true;
}

static Ints batch_and(Builder *b, int batch, int row, int column) {
  Ints loops = first_dims(b, batch);
  APPEND(b, loops, INTS(row, column));
  return loops;
}

// Several batch dims become one.
static MlirValue as_batch_matmul(Builder *b, Map *known, const Generic *g) {
  int m = g->loops - 3;
  if (m < 0 || !is_product(b, g) || !has_map(b, g, 0, batch_and(b, m, m, m + 2)) ||
      !has_map(b, g, 1, batch_and(b, m, m + 2, m + 1)) ||
      !has_map(b, g, 2, batch_and(b, m, m, m + 1)))
    return (MlirValue){0};
  if (!m)
    return build_named_op(b, "linalg.matmul", g->operands, (Attrs){0});
  Values operands = {0};
  for (int i = 0; i < g->operands.count; i++)
    PUSH(b, operands, join_dims(b, g->operands.at[i], 0, m));
  MlirValue product = build_named_op(b, "linalg.batch_matmul", operands, (Attrs){0});
  return part_dims_like(b, known, product, 0, g->operands.at[2]);
}

// Any other product without windows, such as one that broadcasts a batch dim.
static MlirValue as_contraction(Builder *b, Map *known, const Generic *g) {
  (void)known;
  if (!g->reductions || !is_product(b, g))
    return (MlirValue){0};
  for (int i = 0; i < g->operands.count; i++)
    if (!mlirAffineMapIsProjectedPermutation(g->maps[i]))
      return (MlirValue){0};
  for (int loop = 0; loop < g->loops; loop++)
    if (uses_loop(g, 0, loop) + uses_loop(g, 1, loop) < 1 + g->is_reduction[loop])
      return (MlirValue){0};
  return build_named_op(b, "linalg.contract", g->operands,
                        ATTRS({"indexing_maps", get_attr(g->op, "indexing_maps")}));
}

//===- Windows --------------------------------------------------------------------------------===//

typedef struct {
  Ints strides, dilations;
} Windows;

// The factor of `loop` in a sum of loops times constants.
static int64_t factor_of(MlirAffineExpr index, int loop) {
  if (mlirAffineExprIsADim(index))
    return mlirAffineDimExprGetPosition(index) == loop;
  if (!mlirAffineExprIsAAdd(index) && !mlirAffineExprIsAMul(index))
    return 0;
  int64_t left = factor_of(mlirAffineBinaryOpExprGetLHS(index), loop);
  MlirAffineExpr right = mlirAffineBinaryOpExprGetRHS(index);
  if (mlirAffineExprIsAAdd(index))
    return left + factor_of(right, loop);
  return mlirAffineExprIsAConstant(right) ? left * mlirAffineConstantExprGetValue(right) : 0;
}

static MlirAffineExpr scaled_loop(Builder *b, int loop, int64_t factor) {
  return mlirAffineMulExprGet(mlirAffineDimExprGet(b->context, loop),
                              mlirAffineConstantExprGet(b->context, factor));
}

// Whether the input is indexed by the `leading` loops, and then by a window for each of the
// output's other dims, whose taps are the last loops.
static bool match_windows(Builder *b, const Generic *g, Ints leading, Windows *w) {
  int rank = rank_of(g->operands.at[2]);
  int count = rank - leading.count;
  if (count < 1 || count > 3 || rank_of(g->operands.at[0]) != rank ||
      !has_map(b, g, 2, first_dims(b, rank)))
    return false;
  for (int dim = 0; dim < leading.count; dim++)
    if (loop_at(g, 0, dim) != leading.at[dim])
      return false;
  for (int dim = leading.count, tap = g->loops - count; dim < rank; dim++, tap++) {
    MlirAffineExpr index = mlirAffineMapGetResult(g->maps[0], dim);
    int64_t stride = factor_of(index, dim);
    int64_t dilation = factor_of(index, tap);
    MlirAffineExpr start = scaled_loop(b, dim, stride);
    if (stride < 1 || dilation < 1 ||
        !mlirAffineExprEqual(index, mlirAffineAddExprGet(start, scaled_loop(b, tap, dilation))))
      return false;
    PUSH(b, w->strides, stride);
    PUSH(b, w->dilations, dilation);
  }
  return true;
}

static MlirValue build_windowed(Builder *b, const char *name, Values operands, Windows w) {
  MlirType list = tensor_type(INTS(w.strides.count), int_type(b, 64));
  return build_named_op(
      b, name, operands,
      ATTRS({"strides", mlirDenseElementsAttrInt64Get(list, w.strides.count, w.strides.at)},
            {"dilations", mlirDenseElementsAttrInt64Get(list, w.strides.count, w.dilations.at)}));
}

static Ints with_loops_from(Builder *b, Ints loops, int first, int end) {
  loops = COPY(b, loops);
  for (int loop = first; loop < end; loop++)
    PUSH(b, loops, loop);
  return loops;
}

// The image is [batch, group, channel, ...], the weight [group, filter, channel, ...] and the
// output [batch, group, filter, ...]. Linalg names no grouped convolution in three dims.
static MlirValue as_convolution(Builder *b, Map *known, const Generic *g) {
  static const char *const depthwise[] = {"linalg.depthwise_conv_1d_ncw_cw",
                                          "linalg.depthwise_conv_2d_nchw_chw",
                                          "linalg.depthwise_conv_3d_ncdhw_cdhw"};
  enum { BATCH, GROUP, FILTER, POSITIONS };
  int channel = g->loops - g->reductions;
  Windows w = {0};
  if (!is_product(b, g) || !match_windows(b, g, INTS(BATCH, GROUP, channel), &w) ||
      g->reductions != 1 + w.strides.count ||
      !has_map(b, g, 1, with_loops_from(b, INTS(GROUP, FILTER), channel, g->loops)))
    return (MlirValue){0};
  const MlirValue *x = g->operands.at;
  if (shape_of(b, x[1]).at[1] == 1 && shape_of(b, x[1]).at[2] == 1) {
    MlirValue image = join_dims(b, x[0], GROUP, 2);
    MlirValue weight = join_dims(b, x[1], 0, 3);
    Values operands = VALUES(image, weight, join_dims(b, x[2], GROUP, 2));
    MlirValue output = build_windowed(b, depthwise[w.strides.count - 1], operands, w);
    return part_dims_like(b, known, output, GROUP, x[2]);
  }
  if (w.strides.count != 1)
    return w.strides.count == 2 ? build_windowed(b, "linalg.conv_2d_ngchw_gfchw", g->operands, w)
                                : (MlirValue){0};
  Values flat = {0};
  for (int i = 0; i < g->operands.count; i++)
    PUSH(b, flat, add_unit_dim(b, known, x[i], POSITIONS));
  const Windows plane = {INTS(1, w.strides.at[0]), INTS(1, w.dilations.at[0])};
  return join_dims(b, build_windowed(b, "linalg.conv_2d_ngchw_gfchw", flat, plane), POSITIONS, 2);
}

// "max" or "sum" for a body that combines only its first input with its output; or null.
static const char *pool_kind(Builder *b, const Generic *g) {
  Ops body = ops_in(b, g->body);
  if (g->inputs != 2 || body.count != 2 || bit_width(type_of(g->operands.at[2])) == 1 ||
      definer(operand(body.at[1], 0)).ptr != body.at[0].ptr ||
      !is_used(mlirBlockGetArgument(g->body, 0)) || !is_used(mlirBlockGetArgument(g->body, 2)))
    return NULL;
  if (is_listed(body.at[0], "arith.maximumf arith.maxsi"))
    return "max";
  return is_listed(body.at[0], "arith.addf arith.addi") ? "sum" : NULL;
}

// Linalg's pools have a batch dim, and in three dims they have the channels last.
static MlirValue as_pool(Builder *b, Map *known, const Generic *g) {
  static const char *const layouts[] = {"ncw", "nchw", "ndhwc"};
  int rank = g->loops - g->reductions;
  int leading = rank - g->reductions;
  const char *kind = pool_kind(b, g);
  Windows w = {0};
  if (!kind || leading < 1 || leading > 2 || !match_windows(b, g, first_dims(b, leading), &w) ||
      w.strides.count != g->reductions ||
      !has_map(b, g, 1, with_loops_from(b, (Ints){0}, rank, g->loops)))
    return (MlirValue){0};
  Values x = COPY(b, g->operands);
  x.at[1] = build_value(b, "tensor.empty", with_element(b, type_of(x.at[1]), element_of(x.at[0])),
                        dynamic_sizes_of(b, known, x.at[1]));
  for (int i = 0; i < x.count; i += 2) {
    x.at[i] = leading == 1 ? add_unit_dim(b, known, x.at[i], 0) : x.at[i];
    x.at[i] = g->reductions == 3 ? permute(b, known, x.at[i], INTS(0, 2, 3, 4, 1)) : x.at[i];
  }
  const char *name = format(b, "linalg.pooling_%s_%s", layouts[g->reductions - 1], kind);
  MlirValue output = build_windowed(b, name, x, w);
  output = g->reductions == 3 ? permute(b, known, output, INTS(0, 4, 1, 2, 3)) : output;
  return leading == 1 ? join_dims(b, output, 0, 2) : output;
}

//===- The pass -------------------------------------------------------------------------------===//

// Each gives what replaces the op's result, or builds nothing and gives null.
static MlirValue (*const forms[])(Builder *b, Map *known, const Generic *g) = {
    as_transpose, as_batch_matmul, as_contraction, as_convolution, as_pool};

static bool is_plain_tensor(MlirValue value) { return is_tensor(value) && !is_sparse(value); }

// A named op would lose Tallow's attributes when it is generalized again.
static bool may_have_name(MlirOperation op) {
  for (int i = 0; i < operand_count(op); i++)
    if (!is_plain_tensor(operand(op, i)))
      return false;
  return result_count(op) == 1 && !mlirOperationGetNumDiscardableAttributes(op);
}

static bool may_have_effects(MlirOperation op, MlirOperation part) {
  (void)op;
  return !is_listed(part, "arith. linalg. tensor.");
}

static void specialize(Builder *b, MlirOperation function) {
  Ops ops = only_listed(b, ops_under(b, function), "linalg.generic");
  Map known = {0};
  bool has_changed = false;
  for (int i = 0; i < ops.count; i++) {
    if (!may_have_name(ops.at[i]))
      continue;
    move_before(b, ops.at[i]);
    Generic g = read_generic(b, ops.at[i]);
    MlirValue named = {0};
    for (int j = 0; j < COUNT(forms) && !named.ptr; j++)
      named = forms[j](b, &known, &g);
    has_changed |= named.ptr != NULL;
    if (named.ptr)
      mlirValueReplaceAllUsesOfWith(result(g.op, 0),
                                    cast_to_type(b, named, type_of(result(g.op, 0))));
  }
  if (has_changed)
    eliminate_dead_code(b, function, may_have_effects);
}

const PassInfo specialize_linalg_pass = {
    "tallow-specialize-linalg",
    .summary = "Give transposes, matmuls, convolutions and pools linalg's names for them",
    .for_each = functions_in, .apply = specialize};
