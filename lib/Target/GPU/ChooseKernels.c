// tallow-gpu-choose-kernels: gives a strategy to the matmuls, and to the reductions that are too
// long for one workgroup. Fusion then forms kernels around them.
#include "Analysis/Combiner.h"
#include "Analysis/Contraction.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Softmax.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"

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
  uint64_t results = iterations(b, g, loops_of_kind(b, g, false));
  uint64_t terms = iterations(b, g, loops_of_kind(b, g, true));
  MlirOperation combining;
  if (!find_combiner(b, g, &combining))
    return false;
  // Rows of a dynamic length are most often short, and are better left to fuse with their users.
  if (terms == (uint64_t)DYNAMIC)
    return results <= (g->is_reduction[g->loops - 1] ? FEW_ROWS : FEW_RESULTS);
  return terms >= (results <= FEW_RESULTS ? SPLIT_TERMS : SPLIT_TERMS_OF_ANY_RESULTS);
}

// The matmul then reads the narrow values, which tensor cores can take as they are.
static void fuse_widening(Builder *b, MlirValue source) {
  MlirOperation op = definer(source);
  while (op_is(op, "tensor.expand_shape") || op_is(op, "tensor.collapse_shape"))
    op = definer(operand(op, 0));
  if (op_is(only_step(b, op), "arith.extf"))
    set_strategy(b, op, REMATERIALIZE);
}

static void choose_for(Builder *b, MlirOperation op, bool uses_tiles) {
  Generic g = read_generic(b, op);
  Contraction c;
  if (g.reductions && is_worth_splitting(b, &g)) {
    set_strategy(b, op, SPLIT_K);
  } else if ((multiplies_and_adds_i32(&g) ? sort_loops : match_contraction)(b, &g, &c) &&
             c.n >= 0) {
    uses_tiles &= iterations(b, &g, c.m) >= MIN_TILED_LINES &&
                  iterations(b, &g, INTS(c.n)) >= MIN_TILED_LINES;
    set_strategy(b, op, uses_tiles ? TILED_MATMUL : UNTILED_MATMUL);
    for (int i = 0; i < g.inputs; i++)
      fuse_widening(b, g.operands.at[i]);
  }
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  bool uses_tiles = option_is(b, "tiles", options[0], "true", "false");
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
    "tallow-gpu-choose-kernels",
    .summary = "Choose the matmuls to tile, and the reductions that need split-K", .run = run,
    .needs_module = true,
    .options = {{"tiles", "false to run matmuls as plain reductions, for comparison", "true"}}};
