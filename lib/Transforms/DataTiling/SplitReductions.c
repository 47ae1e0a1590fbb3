// Split-K for a CPU: cuts one loop of a large reduction into parts, which a second reduction
// combines. That gives threads something to share when there are few results, and lets a sum down
// the columns of a wide matrix walk along a few rows at a time.
#include "Analysis/Combiner.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Scalar.h"
#include "Transforms/DataTiling/Rules.h"

#include <mlir-c/AffineExpr.h>

enum {
  MIN_ITERATIONS = 1 << 19,
  FEW_RESULTS = 2,
  FEW_COLUMNS = 256, // which one task would take
  MAX_LOOPS = 16,
  MIN_PARTS = 4,
  MOST_PARTS = 64,
  PART_ITERATIONS = 1 << 14, // if the parts are of a set length
  TYPICAL_EXTENT = 256,
  MIN_COLUMNS = 512,
  MIN_STREAMS = 4, // rows that are read side by side
  MOST_STREAMS = 16,
};

typedef struct {
  int loop;
  int64_t length; // of a part; 0 for no split
  Ints outer;     // other reduced loops, which the parts keep
} Split;

static int64_t largest_divisor(int64_t x, int64_t least, int64_t most) {
  for (int64_t divisor = most; divisor >= least; divisor--)
    if (x % divisor == 0)
      return divisor;
  return 0;
}

static bool has_plain_loops(Builder *b, const Generic *g) {
  Ops indices = only_listed(b, ops_under(b, g->op), "linalg.index");
  if (g->loops >= MAX_LOOPS ||
      indices.count > only_listed(b, ops_in(b, g->body), "linalg.index").count)
    return false;
  for (int i = 0; i < g->operands.count; i++)
    if (is_tensor(g->operands.at[i]) && reads_window(g, i))
      return false;
  return true;
}

// Whether some input has all the iterations, and this loop as its last dimension.
static bool runs_along_rows(Builder *b, const Generic *g, int loop, int64_t iterations) {
  for (int i = 0; i < g->inputs; i++)
    if (is_tensor(g->operands.at[i]) && element_count(b, g->operands.at[i]) == iterations &&
        dim_with(g, i, loop) == rank_of(g->operands.at[i]) - 1)
      return true;
  return false;
}

// Parts of a set length suit any sizes. The last is padded.
static Split plan_ragged_split(Builder *b, const Generic *g) {
  Ints reduced = loops_of_kind(b, g, true);
  int64_t length = PART_ITERATIONS;
  for (; reduced.count > 1; reduced.count--) {
    int64_t extent = static_extent(b, g, (int)reduced.at[reduced.count - 1]);
    extent = extent == DYNAMIC ? TYPICAL_EXTENT : extent;
    if (extent > length || extent == 0)
      break;
    length /= extent;
  }
  reduced.count--;
  return may_trap(b, g->op) ? (Split){0} : (Split){(int)reduced.at[reduced.count], length, reduced};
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
  // With more results it may be a row of attention or of a softmax, which is better left whole.
  if (iterations == DYNAMIC && rank_of(result(g->op, 0)) == 0)
    return plan_ragged_split(b, g);
  if (iterations < MIN_ITERATIONS)
    return (Split){0};
  bool has_columns = parallel.count == 1 && runs_along_rows(b, g, (int)parallel.at[0], iterations);
  bool sums_columns = has_columns && results >= MIN_COLUMNS;
  bool has_few_results = results <= (has_columns ? FEW_COLUMNS : FEW_RESULTS);
  for (int loop = 0; loop < g->loops; loop++) {
    int64_t extent = static_extent(b, g, loop);
    int64_t streams = sums_columns ? largest_divisor(extent, MIN_STREAMS, MOST_STREAMS) : 0;
    int64_t parts = streams           ? extent / streams
                    : has_few_results ? largest_divisor(extent, MIN_PARTS, MOST_PARTS)
                                      : 0;
    if (g->is_reduction[loop] && parts >= MIN_PARTS)
      return (Split){loop, extent / parts};
  }
  return has_few_results ? plan_ragged_split(b, g) : (Split){0};
}

static MlirAffineExpr loop_expr(Builder *b, int loop) {
  return mlirAffineDimExprGet(b->context, loop);
}

// A map in which the parts are a new first loop.
static MlirAffineMap split_map(Builder *b, const Generic *g, int position, Split split) {
  LIST(MlirAffineExpr) indices = {0};
  for (int i = -1; position == g->inputs && i < split.outer.count; i++)
    PUSH(b, indices, loop_expr(b, i < 0 ? 0 : (int)split.outer.at[i] + 1));
  MlirAffineExpr first =
      mlirAffineMulExprGet(loop_expr(b, 0), mlirAffineConstantExprGet(b->context, split.length));
  for (int dim = 0; dim < mlirAffineMapGetNumResults(g->maps[position]); dim++) {
    int loop = loop_at(g, position, dim);
    MlirAffineExpr index =
        loop < 0 ? mlirAffineMapGetResult(g->maps[position], dim) : loop_expr(b, loop + 1);
    PUSH(b, indices, loop == split.loop ? mlirAffineAddExprGet(first, index) : index);
  }
  return mlirAffineMapGet(b->context, g->loops + 1, 0, indices.count, indices.at);
}

static MlirValue extent_of(DataTiler *p, const Generic *g, int loop) {
  int position = 0;
  int dim = 0;
  find_extent(p->b, g, loop, &position, &dim);
  return sizes_of(p->b, &p->sizes, g->operands.at[position]).at[dim];
}

// Adds `missing` elements to each dimension that the loop runs along.
static MlirValue padded_input(Builder *b, const Generic *g, int position, int loop,
                              MlirValue missing) {
  MlirValue tensor = g->operands.at[position];
  int64_t known = DYNAMIC;
  if (!is_tensor(tensor) || !uses_loop(g, position, loop) ||
      (constant_int(missing, &known) && known == 0))
    return tensor;
  Ints shape = shape_of(b, tensor);
  Ints low = {NEW(b, int64_t, shape.count), shape.count};
  Ints high = COPY(b, low);
  Values operands = VALUES(tensor);
  for (int dim = 0; dim < shape.count; dim++) {
    if (loop_at(g, position, dim) != loop)
      continue;
    high.at[dim] = known;
    shape.at[dim] = known == DYNAMIC || shape.at[dim] == DYNAMIC ? DYNAMIC : shape.at[dim] + known;
    if (known == DYNAMIC)
      PUSH(b, operands, missing);
  }
  Attrs attrs =
      ATTRS({"static_low", dense_i64_attr(b, low)}, {"static_high", dense_i64_attr(b, high)});
  MlirValue zero = identity_of(b, combiner_named("arith.addi"), element_of(tensor));
  MlirOperation pad =
      build_op(b, (OpSpec){"tensor.pad", operands, TYPES(tensor_type(shape, element_of(tensor))),
                           attrs, INTS(1, 0, operands.count - 1), .regions = 1});
  fill_padding(b, pad, zero);
  return result(pad, 0);
}

// The old body, in which the padding gives the identity. `extent` is null if there is none.
static MlirValue take_term(Builder *b, const Generic *g, Values in, Split split, MlirValue extent) {
  MlirOperation combining = {0};
  const Combiner *combiner = find_combiner(b, g, &combining);
  MlirValue position = s_index(b, split.length);
  position = s_mul(b, build_index(b, 0), position);
  position = s_add(b, position, build_index(b, split.loop + 1));
  Map mapping = {0};
  map_put_values(b, &mapping, arguments_of(b, g->body), in);
  Ops ops = ops_in(b, g->body);
  for (int i = 0; i < ops.count - 1; i++) {
    if (!op_is(ops.at[i], "linalg.index")) {
      clone_mapped(b, ops.at[i], &mapping);
      continue;
    }
    int loop = (int)attr_int(get_attr(ops.at[i], "dim"));
    MlirValue index = loop == split.loop ? position : build_index(b, loop + 1);
    map_put(b, &mapping, result(ops.at[i], 0).ptr, index.ptr);
  }
  MlirValue next = map_get_value(&mapping, result(combining, 0));
  if (!extent.ptr)
    return next;
  MlirValue term = operand(definer(next), same_value(operand(definer(next), 0), in.at[g->inputs]));
  MlirValue is_inside = s_compare(b, LT, position, extent);
  set_attr(definer(is_inside), ATTR_RAGGED, unit_attr(b));
  term = s_select(b, is_inside, term, identity_of(b, combiner, type_of(term)));
  return s_binary(b, combiner->op, in.at[g->inputs], term);
}

static MlirValue reduce_parts(DataTiler *p, const Generic *g, const Combiner *combiner,
                              Split split) {
  Builder *b = p->b;
  MlirValue initial = g->operands.at[g->inputs];
  MlirValue extent = extent_of(p, g, split.loop);
  MlirValue length = s_index(b, split.length);
  MlirValue count = s_div(b, s_add(b, extent, s_index(b, split.length - 1)), length);
  MlirValue missing = split.length == 1 ? s_index(b, 0) : s_sub(b, s_mul(b, count, length), extent);
  Values sizes = VALUES(count);
  for (int i = 0; i < split.outer.count; i++)
    PUSH(b, sizes, extent_of(p, g, (int)split.outer.at[i]));
  APPEND(b, sizes, sizes_of(b, &p->sizes, initial));
  Values operands = {0};
  LIST(MlirAffineMap) maps = {0};
  for (int i = 0; i < g->inputs; i++) {
    PUSH(b, operands, padded_input(b, g, i, split.loop, missing));
    PUSH(b, maps, split_map(b, g, i, split));
  }
  // This input only gives the loop within a part its length.
  MlirAffineExpr within = loop_expr(b, split.loop + 1);
  PUSH(b, operands, build_empty(b, VALUES(length), element_of(initial)));
  PUSH(b, maps, mlirAffineMapGet(b->context, g->loops + 1, 0, 1, &within));
  PUSH(b, operands, build_splat(b, sizes, identity_of(b, combiner, element_of(initial))));
  PUSH(b, maps, split_map(b, g, g->inputs, split));
  Ints reductions = loops_of_kind(b, g, true);
  reductions = (Ints){reductions.at + split.outer.count, reductions.count - split.outer.count};
  for (int i = 0; i < reductions.count; i++)
    reductions.at[i]++;

  Generator parts = begin_generic(b, operands, maps.at, reductions);
  parts.in.at[g->inputs] = parts.in.at[g->inputs + 1]; // the old body has no such input
  parts.in.count--;
  int64_t known = 0;
  bool is_exact = constant_int(missing, &known) && known == 0;
  return end_generate(b, &parts,
                      take_term(b, g, parts.in, split, is_exact ? (MlirValue){0} : extent));
}

static MlirValue combine_parts(Builder *b, MlirValue parts, MlirValue initial,
                               const Combiner *combiner) {
  int rank = rank_of(parts);
  MlirAffineMap maps[] = {mlirAffineMapMultiDimIdentityGet(b->context, rank),
                          mlirAffineMapMinorIdentityGet(b->context, rank, rank_of(initial))};
  Generator sum =
      begin_generic(b, VALUES(parts, initial), maps, first_dims(b, rank - rank_of(initial)));
  return end_generate(b, &sum, s_binary(b, combiner->op, sum.in.at[1], sum.in.at[0]));
}

const Combiner *match_unsplit_reduction(DataTiler *p, MlirOperation op, Generic *g) {
  if (!op_is(op, "linalg.generic") || result_count(op) != 1 || !is_used(result(op, 0)) ||
      strategy_of(op) || map_get(&p->constant_ops, op.ptr))
    return NULL;
  *g = read_generic(p->b, op);
  return g->reductions ? find_combiner(p->b, g, &(MlirOperation){0}) : NULL;
}

bool split_reduction(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  Generic g;
  const Combiner *combiner = match_unsplit_reduction(p, op, &g);
  Split split = combiner && has_plain_loops(b, &g) ? plan_split(b, &g) : (Split){0};
  if (!split.length)
    return false;
  MlirValue parts = reduce_parts(p, &g, combiner, split);
  set_strategy(b, definer(parts), PARTIAL);
  MlirValue acc = combine_parts(b, parts, g.operands.at[g.inputs], combiner);
  set_strategy(b, definer(acc), PARTIAL);
  mlirValueReplaceAllUsesOfWith(result(op, 0), acc);
  return true;
}
