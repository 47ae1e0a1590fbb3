// Sorts the loops of a multiply-and-add by the operands that use them.
#include "Analysis/Contraction.h"
#include "Analysis/Decoding.h"
#include "Analysis/Softmax.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/BuiltinTypes.h>

enum { MIN_DEPTHWISE_CHANNELS = 8, MAX_PANEL_WIDTH = 256, ANY_DIM = -1 };

static bool has_plain_rhs(const Generic *g) {
  for (int dim = 0; dim < rank_of(g->operands.at[1]); dim++)
    if (loop_at(g, 1, dim) < 0 || dim_with(g, 1, loop_at(g, 1, dim)) != dim)
      return false;
  for (int loop = 0; loop < g->loops; loop++)
    if (g->is_reduction[loop] && !uses_loop(g, 1, loop))
      return false;
  return true;
}

MlirOperation block_sum_of(MlirOperation op) {
  MlirOpOperand use = mlirValueGetFirstUse(result(op, 0));
  if (!get_attr(op, ATTR_DOT).ptr || mlirOpOperandIsNull(use) ||
      !mlirOpOperandIsNull(mlirOpOperandGetNextUse(use)) || mlirOpOperandGetOperandNumber(use))
    return (MlirOperation){0};
  MlirOperation user = mlirOpOperandGetOwner(use);
  return strategy_of(user) == BLOCK_SUM ? user : (MlirOperation){0};
}

bool sort_loops(Builder *b, const Generic *g, Contraction *c) {
  if (!is_tensor(g->operands.at[0]) || !is_tensor(g->operands.at[1]) || !has_plain_rhs(g))
    return false;
  *c = (Contraction){.n = -1};
  for (int loop = 0; loop < g->loops; loop++)
    if (!g->is_reduction[loop] && uses_loop(g, 1, loop) && !uses_loop(g, 0, loop) &&
        static_extent(b, g, loop) != 1)
      c->n = loop;
  int rank = rank_of(g->operands.at[2]);
  if (rank && block_sum_of(g->op).ptr && loop_at(g, 2, rank - 1) >= 0)
    PUSH(b, c->k, loop_at(g, 2, --rank));
  for (int dim = 0; dim < rank; dim++) {
    int loop = loop_at(g, 2, dim);
    if (loop >= 0 && loop != c->n)
      PUSH(b, *(uses_loop(g, 1, loop) ? &c->batch : &c->m), loop);
  }
  for (int is_plain = 0; is_plain < 2; is_plain++)
    for (int loop = 0; loop < g->loops; loop++)
      if (g->is_reduction[loop] && (dim_with(g, 0, loop) >= 0) == is_plain)
        PUSH(b, c->k, loop);
  return true;
}

// A GPU takes integers as they are. A CPU's have been made into quads.
static bool is_integer_matmul_on_gpu(const Generic *g) {
  Strategy strategy = strategy_of(g->op);
  return (strategy == TILED_MATMUL || strategy == UNTILED_MATMUL) && multiplies_and_adds_i32(g);
}

bool match_contraction(Builder *b, const Generic *g, Contraction *c) {
  return (multiplies_and_adds(g) || is_integer_matmul_on_gpu(g) ||
          (get_attr(g->op, ATTR_DOT).ptr && g->reductions)) &&
         !is_half(element_of(g->operands.at[2])) && sort_loops(b, g, c);
}

Contraction read_contraction(Builder *b, const Generic *g) {
  Contraction c;
  if (!match_contraction(b, g, &c) || c.n < 0)
    fail(b, "this '%s' is for a matmul or a convolution", ATTR_STRATEGY);
  return c;
}

bool has_n_innermost(const Generic *g, const Contraction *c) {
  return loop_at(g, 2, rank_of(g->operands.at[2]) - 1) == c->n;
}

static MlirValue gathered_from(Builder *b, MlirOperation op) {
  Generic g = read_generic(b, op);
  MlirOperation extract = definer(operand(mlirBlockGetTerminator(g.body), 0));
  bool fits = g.inputs == 1 && rank_of(g.operands.at[0]) == 1 && op_is(extract, "tensor.extract") &&
              rank_of(operand(extract, 0)) == rank_of(result(op, 0));
  return fits ? operand(extract, 0) : (MlirValue){0};
}

MlirValue picked_from(Builder *b, MlirOperation op) {
  if (op_is(op, "linalg.generic") && get_attr(op, ATTR_BATCH_GATHER).ptr)
    return gathered_from(b, op);
  if (!op_is(op, "tensor.extract_slice") || !has_static_shape(operand(op, 0)) ||
      rank_of(operand(op, 0)) != rank_of(result(op, 0)) + 1)
    return (MlirValue){0};
  Ints whole = shape_of(b, operand(op, 0));
  Ints sizes = attr_ints(b, get_attr(op, "static_sizes"));
  for (int dim = 0; dim < whole.count; dim++)
    if (sizes.at[dim] != (dim ? whole.at[dim] : 1))
      return (MlirValue){0};
  return operand(op, 0);
}

static MlirOperation if_in_panels(Builder *b, MlirOperation unpack, int n_dim) {
  Ints tiled =
      op_is(unpack, "linalg.unpack") ? attr_ints(b, get_attr(unpack, "inner_dims_pos")) : (Ints){0};
  int64_t width = tiled.count ? attr_ints(b, get_attr(unpack, "static_inner_tiles")).at[0] : 0;
  bool suits = tiled.count == 1 && (n_dim == ANY_DIM || tiled.at[0] == n_dim) && width >= 2 &&
               width <= MAX_PANEL_WIDTH && is_power_of_two(width);
  return suits ? unpack : (MlirOperation){0};
}

MlirOperation find_panels(Builder *b, const Generic *g, const Contraction *c) {
  MlirValue rhs = g->operands.at[1];
  MlirValue source = picked_from(b, definer(rhs));
  source = source.ptr ? source : rhs;
  int n_dim = dim_with(g, 1, c->n) + rank_of(source) - rank_of(rhs);
  return n_dim || same_value(source, rhs) ? if_in_panels(b, definer(source), n_dim)
                                          : (MlirOperation){0};
}

bool decodes_rhs(MlirOperation op) {
  MlirOperation source = definer(operand(op, 1));
  while (is_reshape(source))
    source = definer(operand(source, 0));
  return get_attr(op, ATTR_DOT).ptr || (source.ptr && get_attr(source, ATTR_DECODE).ptr);
}

MlirOperation rhs_unpack(Builder *b, MlirOperation op) {
  Generic g = read_generic(b, op);
  Contraction c = read_contraction(b, &g);
  MlirOperation slice = definer(operand(op, 1));
  MlirOperation unpack = {0};
  if (decodes_rhs(op))
    unpack = largest_unpack(b, operand(op, 1));
  else if (strategy_of(op) != WINOGRAD)
    unpack = find_panels(b, &g, &c);
  else if (op_is(slice, "tensor.extract_slice"))
    unpack = if_in_panels(b, definer(operand(slice, 0)), dim_with(&g, 1, c.n));
  if (unpack.ptr && decodes_rhs(op))
    unpack = if_in_panels(b, unpack, ANY_DIM);
  if (!unpack.ptr)
    fail(b, "this op's rhs is not in panels, as tallow-data-tiling packs it for a CPU");
  return unpack;
}

int panel_width(Builder *b, MlirOperation op) {
  return (int)attr_ints(b, get_attr(rhs_unpack(b, op), "static_inner_tiles")).at[0];
}

int depthwise_loop(Builder *b, const Generic *g, const Contraction *c) {
  for (int i = c->batch.count - 1; i >= 0 && reads_window(g, 0); i--)
    if (known_or(static_extent(b, g, (int)c->batch.at[i]), INT64_MAX) >= MIN_DEPTHWISE_CHANNELS)
      return (int)c->batch.at[i];
  return -1;
}

Contraction read_depthwise(Builder *b, const Generic *g) {
  Contraction c;
  if (!match_contraction(b, g, &c) || !c.m.count || depthwise_loop(b, g, &c) < 0)
    fail(b, "this '%s' is for a depthwise convolution", ATTR_STRATEGY);
  return c;
}

int vector_loop(Builder *b, MlirOperation op) {
  Strategy strategy = strategy_of(op);
  if (!strategy)
    return -1;
  Generic g = read_generic(b, op);
  Contraction c;
  if (!match_contraction(b, &g, &c))
    return -1;
  if (strategy == TILED_MATMUL)
    return has_n_innermost(&g, &c) ? c.n : -1;
  if (strategy == DEPTHWISE || strategy == LONG_DEPTHWISE)
    return depthwise_loop(b, &g, &c);
  return strategy == PACKED_MATMUL || strategy == WINOGRAD ? c.n : -1;
}

MlirType loaded_type(Builder *b, MlirValue tensor) {
  MlirValue source = tensor;
  for (MlirOperation op; (op = definer(source)).ptr; source = operand(op, 0)) {
    Generic g = op_is(op, "linalg.generic") ? read_generic(b, op) : (Generic){0};
    bool copies = g.inputs == 1 && only_copies(&g) && is_used(mlirBlockGetArgument(g.body, 0));
    if (!copies && !is_reshape(op) && !op_is(op, "tensor.extract_slice") &&
        !op_is(only_step(b, op), "arith.extf"))
      return element_of(tensor);
  }
  return element_of(is_half(type_of(source)) ? source : tensor);
}

int64_t dilation_of(Builder *b, const Generic *g, int position, int tap) {
  int64_t dilation = 0;
  for (int dim = 0; dim < rank_of(g->operands.at[0]); dim++) {
    MlirAffineExpr index = mlirAffineMapGetResult(g->maps[0], dim);
    if (!mlirAffineExprIsFunctionOfDim(index, position) &&
        !mlirAffineExprIsFunctionOfDim(index, tap))
      continue;
    if (dilation || !mlirAffineExprIsAAdd(index))
      return 0;
    MlirAffineExpr step = mlirAffineBinaryOpExprGetRHS(index);
    MlirAffineExpr factor = mlirAffineExprIsAMul(step) ? mlirAffineBinaryOpExprGetRHS(step) : step;
    dilation = mlirAffineExprIsAConstant(factor) ? mlirAffineConstantExprGetValue(factor) : 1;
    if (dilation < 1 || !mlirAffineExprEqual(index, shifted_loop(b, position, tap, dilation)))
      return 0;
  }
  return dilation;
}

int64_t window_dilation(Builder *b, const Generic *g, const Contraction *c, int side) {
  return dilation_of(b, g, (int)c->m.at[c->m.count - 2 + side], window_loop(c, side));
}

bool has_winograd_form(Builder *b, const Generic *g, const Contraction *c) {
  for (int i = 0; i < g->operands.count; i++)
    if (!mlirTypeIsAF32(element_of(g->operands.at[i])))
      return false;
  if (c->n < 0 || c->k.count < 3 || c->k.count > 4 || c->m.count < 2 ||
      rank_of(g->operands.at[0]) != c->batch.count + c->m.count + 1 ||
      !has_static_shape(g->operands.at[1]) ||
      rank_of(g->operands.at[1]) != c->batch.count + 1 + c->k.count ||
      dim_with(g, 0, (int)c->k.at[c->k.count - 1]) < 0)
    return false;
  for (int side = 0; side < 2; side++)
    if (static_extent(b, g, window_loop(c, side)) != FILTER_SIDE || !window_dilation(b, g, c, side))
      return false;
  return true;
}

Ints loops_beside_window(Builder *b, const Contraction *c) {
  Ints loops = COPY(b, ((Ints){c->k.at, c->k.count - 3}));
  PUSH(b, loops, c->k.at[c->k.count - 1]);
  return loops;
}

bool allows_tf32(Builder *b, MlirOperation op) {
  Ops products = only_listed(b, ops_under(b, op), "arith.mulf");
  return products.count == 1 && get_attr(products.at[0], ATTR_TF32).ptr;
}

void allow_tf32(Builder *b, MlirOperation op) {
  Ops products = only_listed(b, ops_under(b, op), "arith.mulf");
  if (products.count == 1 && mlirTypeIsAF32(type_of(result(products.at[0], 0))))
    set_attr(products.at[0], ATTR_TF32, unit_attr(b));
}
