// Split-K for a CPU: cuts one loop of a large reduction into parts, which a second reduction
// combines. That gives threads something to share when there are few results, and lets a sum down
// the columns of a wide matrix walk along a few rows at a time.
#include "Analysis/Combiner.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Scalar.h"
#include "Transforms/DataTiling/Rules.h"

#include <mlir-c/AffineExpr.h>

enum {
  MIN_ITERATIONS = 1 << 19,
  FEW_RESULTS = 2,
  MIN_PARTS = 4,
  MOST_PARTS = 64,
  MIN_COLUMNS = 512,
  MIN_STREAMS = 4, // rows that are read side by side
  MOST_STREAMS = 16,
};

typedef struct {
  int loop;
  int64_t parts; // 0 for no split
} Split;

static int64_t largest_divisor(int64_t x, int64_t least, int64_t most) {
  for (int64_t divisor = most; divisor >= least; divisor--)
    if (x % divisor == 0)
      return divisor;
  return 0;
}

static bool has_plain_loops(Builder *b, const Generic *g) {
  for (int i = 0; i < g->operands.count; i++)
    if (is_tensor(g->operands.at[i]) &&
        (!has_static_shape(g->operands.at[i]) || reads_window(g, i)))
      return false;
  return !only_listed(b, ops_under(b, g->op), "linalg.index").count;
}

// Whether some input has all the iterations, and this loop as its last dimension.
static bool runs_along_rows(Builder *b, const Generic *g, int loop, int64_t iterations) {
  for (int i = 0; i < g->inputs; i++)
    if (is_tensor(g->operands.at[i]) && element_count(b, g->operands.at[i]) == iterations &&
        dim_with(g, i, loop) == rank_of(g->operands.at[i]) - 1)
      return true;
  return false;
}

static Split plan_split(Builder *b, const Generic *g) {
  Ints all = {0};
  Ints parallel = {0};
  for (int loop = 0; loop < g->loops; loop++) {
    PUSH(b, all, loop);
    if (!g->is_reduction[loop] && static_extent(b, g, loop) != 1)
      PUSH(b, parallel, loop);
  }
  int64_t iterations = static_iterations(b, g, all);
  int64_t results = static_iterations(b, g, parallel);
  if (iterations < MIN_ITERATIONS)
    return (Split){0};
  bool sums_columns = parallel.count == 1 && results >= MIN_COLUMNS &&
                      runs_along_rows(b, g, (int)parallel.at[0], iterations);
  for (int loop = 0; loop < g->loops; loop++) {
    int64_t extent = static_extent(b, g, loop);
    int64_t streams = sums_columns ? largest_divisor(extent, MIN_STREAMS, MOST_STREAMS) : 0;
    int64_t parts = streams                  ? extent / streams
                    : results <= FEW_RESULTS ? largest_divisor(extent, MIN_PARTS, MOST_PARTS)
                                             : 0;
    if (g->is_reduction[loop] && parts >= MIN_PARTS)
      return (Split){loop, parts};
  }
  return (Split){0};
}

static MlirAffineExpr loop_expr(Builder *b, int loop) {
  return mlirAffineDimExprGet(b->context, loop);
}

// A map in which the parts are a new first loop.
static MlirAffineMap split_map(Builder *b, const Generic *g, int position, Split split) {
  LIST(MlirAffineExpr) indices = {0};
  if (position == g->inputs)
    PUSH(b, indices, loop_expr(b, 0));
  int64_t length = static_extent(b, g, split.loop) / split.parts;
  MlirAffineExpr first =
      mlirAffineMulExprGet(loop_expr(b, 0), mlirAffineConstantExprGet(b->context, length));
  for (int dim = 0; dim < mlirAffineMapGetNumResults(g->maps[position]); dim++) {
    int loop = loop_at(g, position, dim);
    MlirAffineExpr index =
        loop < 0 ? mlirAffineMapGetResult(g->maps[position], dim) : loop_expr(b, loop + 1);
    PUSH(b, indices, loop == split.loop ? mlirAffineAddExprGet(first, index) : index);
  }
  return mlirAffineMapGet(b->context, g->loops + 1, 0, indices.count, indices.at);
}

static MlirValue reduce_parts(Builder *b, const Generic *g, const Combiner *combiner, Split split) {
  MlirValue initial = g->operands.at[g->inputs];
  Values sizes = VALUES(s_index(b, split.parts));
  Ints shape = shape_of(b, initial);
  for (int dim = 0; dim < shape.count; dim++)
    PUSH(b, sizes, s_index(b, shape.at[dim]));
  Values operands = {0};
  LIST(MlirAffineMap) maps = {0};
  for (int i = 0; i < g->inputs; i++) {
    PUSH(b, operands, g->operands.at[i]);
    PUSH(b, maps, split_map(b, g, i, split));
  }
  // This input only gives the loop within a part its length.
  MlirValue length = s_index(b, static_extent(b, g, split.loop) / split.parts);
  MlirAffineExpr within = loop_expr(b, split.loop + 1);
  PUSH(b, operands, build_empty(b, VALUES(length), element_of(initial)));
  PUSH(b, maps, mlirAffineMapGet(b->context, g->loops + 1, 0, 1, &within));
  PUSH(b, operands, build_splat(b, sizes, identity_of(b, combiner, element_of(initial))));
  PUSH(b, maps, split_map(b, g, g->inputs, split));
  Ints reductions = loops_of_kind(b, g, true);
  for (int i = 0; i < reductions.count; i++)
    reductions.at[i]++;

  Generator parts = begin_generic(b, operands, maps.at, reductions);
  parts.in.at[g->inputs] = parts.in.at[g->inputs + 1]; // the old body has no such input
  return end_generate(b, &parts, clone_block(b, g->body, parts.in).at[0]);
}

static MlirValue combine_parts(Builder *b, MlirValue parts, MlirValue initial,
                               const Combiner *combiner) {
  int rank = rank_of(parts);
  MlirAffineMap maps[] = {mlirAffineMapMultiDimIdentityGet(b->context, rank),
                          mlirAffineMapMinorIdentityGet(b->context, rank, rank - 1)};
  Generator sum = begin_generic(b, VALUES(parts, initial), maps, INTS(0));
  return end_generate(b, &sum, s_binary(b, combiner->op, sum.in.at[1], sum.in.at[0]));
}

bool split_reduction(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  if (!op_is(op, "linalg.generic") || result_count(op) != 1 || !is_used(result(op, 0)) ||
      strategy_of(op) || map_get(&p->constant_ops, op.ptr))
    return false;
  Generic g = read_generic(b, op);
  MlirOperation combining = {0};
  const Combiner *combiner = g.reductions ? find_combiner(b, &g, &combining) : NULL;
  Split split = combiner && has_plain_loops(b, &g) ? plan_split(b, &g) : (Split){0};
  if (!split.parts)
    return false;
  MlirValue parts = reduce_parts(b, &g, combiner, split);
  set_strategy(b, definer(parts), PARTIAL);
  MlirValue acc = combine_parts(b, parts, g.operands.at[g.inputs], combiner);
  set_strategy(b, definer(acc), PARTIAL);
  mlirValueReplaceAllUsesOfWith(result(op, 0), acc);
  return true;
}
