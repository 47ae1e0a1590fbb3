// Splits a reduction over the pixels of an image whose channels lie innermost, as in a group norm
// or a global pool. The first half reduces each line of pixels, so it reads memory in order, with
// the channels along the lanes and a task for each line. The second half combines the lines.
#include "Analysis/Combiner.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/LayoutPropagation.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"
#include "Support/Scalar.h"
#include "Transforms/DataTiling/Rules.h"

#include <mlir-c/AffineExpr.h>

enum {
  MIN_ELEMENTS = 1 << 16,
  MIN_LINE = 24,
  LINE = 64, // the pieces into which a signal, whose pixels have only one dimension, is cut
};

typedef struct {
  DataTiler *p;
  Generic g;
  Values extents; // of its loops
  int channels;   // the loop
  Ints line;      // the loops that the first half reduces
  bool is_cut;    // so it has one more loop, over the pieces of its one `line` loop
} Plan;

// As they are before the rule's first rewrite.
static const Map *layouts_of(DataTiler *p) {
  if (!p->layouts) {
    p->layouts = NEW(p->b, Map, 1);
    *p->layouts = propagate_layouts(p->b, p->function);
  }
  return p->layouts;
}

static int channel_loop(DataTiler *p, const Generic *g) {
  for (int i = 0; i < g->inputs; i++)
    if (reads_window(g, i))
      return -1;
  int dim = is_tensor(g->operands.at[0]) && rank_of(g->operands.at[0]) == g->loops
                ? innermost_dim(p->b, layouts_of(p), g->operands.at[0])
                : -1;
  return dim < 0 ? -1 : loop_at(g, 0, dim);
}

// A line is as few of the inner loops as give it a length that pays for storing its result.
static bool find_line(Builder *b, Plan *plan) {
  Ints pixels = {0};
  for (int loop = 0; loop < plan->g.loops; loop++)
    if (plan->g.is_reduction[loop] && loop != plan->channels &&
        static_extent(b, &plan->g, loop) != 1)
      PUSH(b, pixels, loop);
  for (int count = 1; count <= pixels.count; count++) {
    plan->line = (Ints){pixels.at + pixels.count - count, count};
    int64_t length = known_or(static_iterations(b, &plan->g, plan->line), INT64_MAX);
    plan->is_cut = pixels.count == 1 && length > 2 * (int64_t)LINE;
    if (length >= MIN_LINE)
      return count < pixels.count || plan->is_cut || plan->g.is_reduction[plan->channels];
  }
  return false;
}

static MlirValue piece_count(Builder *b, const Plan *plan) {
  MlirValue length = plan->extents.at[plan->line.at[0]];
  return s_div(b, s_add(b, length, s_index(b, LINE - 1)), s_index(b, LINE));
}

static MlirValue in_pieces(Plan *plan, MlirValue tensor, int dim) {
  Builder *b = plan->p->b;
  MlirValue length = s_mul(b, piece_count(b, plan), s_index(b, LINE));
  return pad_dim(b, &plan->p->sizes, tensor, dim, length, s_int(b, element_of(tensor), 0));
}

// `order` gets the loops that index the result.
static MlirValue reduce_lines(Plan *plan, const Combiner *combiner, Ints *order) {
  Builder *b = plan->p->b;
  const Generic *g = &plan->g;
  int loops = g->loops + plan->is_cut;
  int cut = (int)plan->line.at[0];
  Values operands = {0};
  LIST(MlirAffineMap) maps = {0};
  for (int i = 0; i < g->inputs; i++) {
    int dim = plan->is_cut && is_tensor(g->operands.at[i]) ? dim_with(g, i, cut) : -1;
    LIST(MlirAffineExpr) at = {0};
    for (int d = 0; d < mlirAffineMapGetNumResults(g->maps[i]); d++) {
      PUSH(b, at,
           d == dim ? shifted_loop(b, cut, g->loops, LINE) : mlirAffineMapGetResult(g->maps[i], d));
    }
    PUSH(b, operands, dim < 0 ? g->operands.at[i] : in_pieces(plan, g->operands.at[i], dim));
    PUSH(b, maps, mlirAffineMapGet(b->context, loops, 0, at.count, at.at));
  }
  MlirType element = element_of(g->operands.at[g->inputs]);
  if (plan->is_cut) { // This input only gives the loop within a piece its length.
    PUSH(b, operands, build_empty(b, VALUES(s_index(b, LINE)), element));
    PUSH(b, maps, indexing_map(b, loops, INTS(cut)));
  }
  for (int loop = 0; loop < loops; loop++)
    if (loop != plan->channels && (loop < cut || loop == g->loops || !g->is_reduction[loop]))
      PUSH(b, *order, loop);
  PUSH(b, *order, plan->channels);
  Values sizes = {0};
  for (int i = 0; i < order->count; i++)
    PUSH(b, sizes, order->at[i] < g->loops ? plan->extents.at[order->at[i]] : piece_count(b, plan));
  PUSH(b, operands, build_splat(b, sizes, identity_of(b, combiner, element)));
  PUSH(b, maps, indexing_map(b, loops, *order));

  Generator lines = begin_generic(b, operands, maps.at, plan->line);
  MlirValue acc = lines.in.at[g->inputs] = lines.in.at[operands.count - 1];
  MlirValue next = clone_block(b, g->body, lines.in).at[0];
  if (plan->is_cut) {
    MlirValue first = s_mul(b, build_index(b, g->loops), s_index(b, LINE));
    MlirValue position = s_add(b, first, build_index(b, cut));
    next = s_select(b, s_compare(b, LT, position, plan->extents.at[cut]), next, acc);
  }
  return end_generate(b, &lines, next);
}

static MlirValue combine_lines(Builder *b, const Generic *g, const Combiner *combiner,
                               MlirValue lines, Ints order) {
  MlirValue initial = g->operands.at[g->inputs];
  Ints reductions = {0};
  Ints kept = {0};
  while (kept.count < rank_of(initial))
    PUSH(b, kept, -1);
  for (int i = 0; i < order.count; i++)
    if (order.at[i] == g->loops || g->is_reduction[order.at[i]])
      PUSH(b, reductions, i);
    else
      kept.at[dim_with(g, g->inputs, (int)order.at[i])] = i;
  MlirAffineMap maps[] = {indexing_map(b, order.count, first_dims(b, order.count)),
                          indexing_map(b, order.count, kept)};
  Generator all = begin_generic(b, VALUES(lines, initial), maps, reductions);
  return end_generate(b, &all, s_binary(b, combiner->op, all.in.at[1], all.in.at[0]));
}

bool split_over_pixels(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  Plan plan = {p};
  const Generic *g = &plan.g;
  const Combiner *combiner = match_unsplit_reduction(p, op, &plan.g);
  plan.channels = combiner && g->inputs ? channel_loop(p, g) : -1;
  if (plan.channels < 0 || only_listed(b, ops_under(b, op), "linalg.index").count ||
      may_trap(b, op) || is_complex(element_of(g->operands.at[0])) ||
      known_or(static_iterations(b, g, first_dims(b, g->loops)), INT64_MAX) < MIN_ELEMENTS ||
      !find_line(b, &plan))
    return false;
  for (int loop = 0; loop < g->loops; loop++) {
    int position = 0;
    int dim = 0;
    find_extent(b, g, loop, &position, &dim);
    PUSH(b, plan.extents, sizes_of(b, &p->sizes, g->operands.at[position]).at[dim]);
  }
  Ints order = {0};
  MlirValue lines = reduce_lines(&plan, combiner, &order);
  MlirValue all = combine_lines(b, g, combiner, lines, order);
  set_strategy(b, definer(lines), PARTIAL);
  set_strategy(b, definer(all), PARTIAL);
  mlirValueReplaceAllUsesOfWith(result(op, 0), all);
  return true;
}
