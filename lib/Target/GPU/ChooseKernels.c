// tallow-gpu-choose-kernels: marks the matmuls that run in tiles, those that are attention, and
// the reductions that are too long for one workgroup. Fusion then forms kernels around them.
#include "Analysis/Combiner.h"
#include "Analysis/Contraction.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Softmax.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/GPU/Passes.h"

#include <strings.h>

enum {
  MIN_TILED_LINES = 4, // with fewer rows or columns, a reduction group for each result wastes less
  // A reduction is split if each result has many terms, and there are too few to fill a device.
  SPLIT_TERMS = 16384,
  FEW_RESULTS = 256,
  FEW_ROWS = 4,
  SPLIT_TERMS_OF_ANY_RESULTS = 1 << 20,
};

// The iterations of some loops. DYNAMIC, as an unsigned number, is more than any other.
static uint64_t iterations(Builder *b, const Generic *g, Ints loops) {
  return (uint64_t)static_iterations(b, g, loops);
}

static bool is_worth_splitting(Builder *b, const Generic *g) {
  Ints loops[2] = {0};
  for (int loop = 0; loop < g->loops; loop++)
    PUSH(b, loops[g->is_reduction[loop]], loop);
  uint64_t results = iterations(b, g, loops[false]);
  uint64_t terms = iterations(b, g, loops[true]);
  MlirOperation combining;
  if (!find_combiner(b, g, &combining))
    return false;
  // Rows of a dynamic length are most often short, and are better left to fuse with their users.
  if (terms == (uint64_t)DYNAMIC)
    return results <= (g->is_reduction[g->loops - 1] ? FEW_ROWS : FEW_RESULTS);
  return terms >= (results <= FEW_RESULTS ? SPLIT_TERMS : SPLIT_TERMS_OF_ANY_RESULTS);
}

static bool has_columns_last(const Generic *g, const Contraction *c) {
  return loop_at(g, 2, rank_of(g->operands.at[2]) - 1) == c->column;
}

// The matmul then reads the narrow values, which tensor cores can take as they are.
static void fuse_widening(Builder *b, MlirValue source) {
  MlirOperation op = definer(source);
  while (op_is(op, "tensor.expand_shape") || op_is(op, "tensor.collapse_shape"))
    op = definer(operand(op, 0));
  if (op_is(only_step(b, op), "arith.extf"))
    set_attr(op, ATTR_VIEW, unit_attr(b));
}

static void choose_for(Builder *b, MlirOperation op, bool uses_tiles) {
  Generic g = read_generic(b, op);
  Contraction c;
  bool is_product = g.reductions && match_contraction(b, &g, &c) && c.column >= 0;
  uses_tiles = uses_tiles && is_product && iterations(b, &g, c.rows) >= MIN_TILED_LINES &&
               iterations(b, &g, INTS(c.column)) >= MIN_TILED_LINES;
  if (g.reductions && is_worth_splitting(b, &g)) {
    set_attr(op, ATTR_SPLIT, unit_attr(b));
    return;
  }
  if (!is_product)
    return;
  set_attr(op, ATTR_TILE, unit_attr(b));
  set_attr(op, ATTR_SHARED_TILES, int_attr(b, 64, uses_tiles));
  for (int i = 0; i < g.inputs; i++)
    fuse_widening(b, g.operands.at[i]);
  if (!uses_tiles || !has_columns_last(&g, &c) || bit_width(type_of(result(op, 0))) != 32)
    return;
  set_attr(op, ATTR_LANE_LOOP, int_attr(b, 64, c.column)); // which Chains.h looks for
  if (match_softmax(b, g.operands.at[0]).input.ptr)
    set_attr(op, ATTR_WEIGHS_VALUES, unit_attr(b));
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  bool uses_tiles = strcasecmp(options[0], "true") == 0;
  if (!uses_tiles && strcasecmp(options[0], "false") != 0)
    fail(b, "tiles must be true or false, not '%s'", options[0]);
  Ops functions = host_functions(b, module);
  for (int i = 0; i < functions.count; i++) {
    Ops ops = ops_under(b, functions.at[i]);
    for (int j = 0; j < ops.count; j++) {
      b->loc = mlirOperationGetLocation(ops.at[j]);
      if (op_is(ops.at[j], "linalg.generic"))
        choose_for(b, ops.at[j], uses_tiles);
    }
  }
}

const PassInfo choose_kernels_pass = {
    "tallow-gpu-choose-kernels", "Mark tiled products, attention, and reductions to split", run,
    .needs_module = true,
    .options = {{"tiles", "false to run products as plain reductions, for comparison", "true"}}};
