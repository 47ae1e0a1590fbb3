// The loops of one element of a reduction. If the lanes are not in use for neighbouring results,
// and the order of the terms does not matter, the lanes share the terms.
#include "Analysis/Combiner.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/Codegen/Loops.h"

enum {
  // Independent accumulators, which hide the latency of combining.
  ACCUMULATORS = 4,
  // A longer f32 sum is cut into accumulators of a few terms, which are added up in f64.
  LONGEST_PLAIN_SUM = 128,
  TERMS_PER_ACC = 32,
  // A window's line of so few is no loop, so its masks are worked out once for all the lines.
  UNROLLED_TAPS = 7,
};

typedef struct {
  const Generic *g;
  Indices loops;   // of the generic; those of the reduction are filled in as the nest opens
  Ints reduced;    // the reduction's loops that have more than one iteration
  Indices extents; // of those
  const Combiner *combiner; // null if the order matters
  MlirOperation combining;
  Values initial;
  const Index *part_start, *whole_extent; // of the first reduced loop, if it is ragged
  int first_merged;
  Values results;
} Reduction;

// accumulator + x * y, rounded once.
static MlirValue fused_sum(Emitter *e, const Reduction *r, const Scope *scope, MlirValue acc) {
  for (int i = 0; op_is(r->combining, "arith.addf") && i < 2; i++) {
    MlirOperation product = definer(operand(r->combining, i));
    if (!op_is(product, "arith.mulf") || mlirOperationGetBlock(product).ptr != r->g->body.ptr)
      continue;
    MlirValue x = broadcast_to(e->b, look_up(e, scope, operand(product, 0)).value, e->lanes);
    MlirValue y = broadcast_to(e->b, look_up(e, scope, operand(product, 1)).value, e->lanes);
    return s_fma(e->b, x, y, acc);
  }
  return (MlirValue){0};
}

// A NaN wins, and so does the earlier of two zeros, as in PyTorch. That takes half the instructions
// that ordering the zeros does.
static MlirValue quick_extreme(Emitter *e, const Reduction *r, const Scope *scope, MlirValue acc) {
  Builder *b = e->b;
  bool is_max = op_is(r->combining, "arith.maximumf");
  if (!is_max && !op_is(r->combining, "arith.minimumf"))
    return (MlirValue){0};
  MlirValue source = operand(r->combining, 0);
  if (same_value(source, mlirBlockGetArgument(r->g->body, r->g->inputs)))
    source = operand(r->combining, 1);
  MlirValue x =
      broadcast_to(b, exact_value(e, look_up(e, scope, source), type_of(source)), e->lanes);
  MlirType word = int_type(b, bit_width(type_of(x)));
  MlirValue extreme = s_select(b, s_compare(b, is_max ? GT : LT, x, acc), x, acc);
  MlirValue nan = s_cast(b, "arith.extsi", s_is_nan(b, x), word);
  return s_cast(b, "arith.bitcast", s_or(b, s_cast(b, "arith.bitcast", extreme, word), nan),
                element_of(x));
}

static Values take_term(Emitter *e, const Index *position, Values carried, void *data) {
  Reduction *r = data;
  Indices merged = {r->extents.at + r->first_merged, r->extents.count - r->first_merged, 0};
  Indices coordinates = ix_split(e->a, position, merged);
  for (int i = 0; i < coordinates.count; i++)
    r->loops.at[r->reduced.at[r->first_merged + i]] = coordinates.at[i];
  if (r->part_start)
    ix_below(e->a, ix_add(e->a, r->part_start, r->loops.at[r->reduced.at[0]]), r->whole_extent);
  Vals accs = {0};
  for (int i = 0; i < carried.count; i++)
    PUSH(e->b, accs, (Val){carried.at[i]});
  const Scope *scope = emit_iteration(e, r->g, r->loops, accs);
  accs = yielded_by(e, scope, r->g->body);
  MlirValue fused = fused_sum(e, r, scope, carried.at[0]);
  fused = fused.ptr ? fused : quick_extreme(e, r, scope, carried.at[0]);
  Values next = {0};
  for (int i = 0; i < accs.count; i++) {
    MlirValue acc = fused.ptr ? fused : exact_value(e, accs.at[i], element_of(result(r->g->op, i)));
    PUSH(e->b, next, broadcast_to(e->b, acc, e->lanes));
  }
  return next;
}

static bool is_short_window(const Emitter *e, const Reduction *r, int64_t taps) {
  return e->lanes > 1 && taps != DYNAMIC && taps <= UNROLLED_TAPS && r->g->inputs &&
         is_tensor(r->g->operands.at[0]) && reads_window(r->g, 0);
}

static Values take_span(Emitter *e, Reduction *r, Span span, int lanes, Values accs) {
  int64_t count = ix_static(ix_sub(e->a, span.end, span.begin));
  if (is_short_window(e, r, count)) {
    for (int64_t i = 0; i < count; i++)
      accs = take_term(e, ix_offset(e->a, span.begin, i), accs, r);
    return accs;
  }
  if (lanes == 1)
    return emit_vectors(e, span, 1, accs, take_term, r);
  Builder *b = e->b;
  MlirValue acc = accs.at[0];
  for (int width = lanes * ACCUMULATORS; width >= lanes && span.begin != span.end;
       width /= ACCUMULATORS) {
    MlirValue identity = identity_of(b, r->combiner, vector_type(width, type_of(acc)));
    Values start = {&identity, 1, 0};
    Values partial = width > lanes ? emit_whole_vectors(e, &span, width, start, take_term, r)
                                   : emit_vectors(e, span, width, start, take_term, r);
    if (!same_value(partial.at[0], identity))
      acc = s_binary(b, r->combiner->op, acc,
                     reduce_lanes(b, r->combiner->vector_kind, partial.at[0]));
  }
  Values results = {0};
  PUSH(b, results, acc);
  return results;
}

static Values take_span_in_blocks(Emitter *e, Reduction *r, Span terms, int lanes, Values accs) {
  Builder *b = e->b;
  int64_t block_size = (int64_t)TERMS_PER_ACC * (lanes > 1 ? lanes * ACCUMULATORS : 1);
  Span blocks = blocks_touching(e, terms, block_size);
  Loop loop = open_loop(e, blocks, accs);
  Span span = ix_static(blocks.end) == 1 ? terms : block_within(e, terms, loop.counter, block_size);
  MlirValue zero = identity_of(b, r->combiner, with_lanes(f32_type(b), e->lanes));
  MlirValue partial = take_span(e, r, span, lanes, (Values){&zero, 1, 0}).at[0];
  MlirValue acc = s_add(b, loop.carried.at[0], s_cast(b, "arith.extf", partial, f64_type(b)));
  return close_loop(e, &loop, VALUES(acc));
}

static bool is_long_sum(Emitter *e, const Reduction *r, int lanes) {
  int64_t terms = ix_static(ix_product(e->a, r->extents));
  return op_is(r->combining, "arith.addf") && bit_width(type_of(r->initial.at[0])) == 32 &&
         (terms == DYNAMIC || terms > (int64_t)LONGEST_PLAIN_SUM * lanes);
}

static void emit_nest(Emitter *e, Schedule schedule, void *data) {
  Reduction *r = data;
  Builder *b = e->b;
  r->first_merged = r->extents.count - schedule.merged;
  bool in_blocks = is_long_sum(e, r, schedule.lanes);
  Values accs = {0};
  APPEND(b, accs, r->initial);
  if (in_blocks)
    accs.at[0] = s_cast(b, "arith.extf", accs.at[0], f64_type(b));

  Loop *outer = NEW(b, Loop, r->first_merged);
  for (int i = 0; i < r->first_merged; i++) {
    outer[i] = open_loop(e, whole_span(e, r->extents.at[i]), accs);
    r->loops.at[r->reduced.at[i]] = outer[i].counter;
    accs = outer[i].carried;
  }
  const Index *extent =
      ix_product(e->a, (Indices){r->extents.at + r->first_merged, schedule.merged, 0});
  accs = (in_blocks ? take_span_in_blocks : take_span)(e, r, row_span(e, extent), schedule.lanes,
                                                       accs);
  for (int i = r->first_merged - 1; i >= 0; i--)
    accs = close_loop(e, &outer[i], accs);

  if (in_blocks)
    accs.at[0] = s_cast(b, "arith.truncf", accs.at[0], f32_type(b));
  r->results = accs;
}

// The last part stops short of its padding, so no term needs a test.
static void trim_ragged_part(Emitter *e, Reduction *r) {
  Ops tests = only_listed(e->b, ops_in(e->b, r->g->body), "arith.cmpi");
  for (int i = 0; i < tests.count && r->reduced.count && !ix_varies(r->loops.at[0]); i++) {
    if (!get_attr(tests.at[i], ATTR_RAGGED).ptr)
      continue;
    r->whole_extent = index_of(e, operand(tests.at[i], 1));
    r->part_start = ix_mul(e->a, r->loops.at[0], r->extents.at[0]);
    r->extents.at[0] = ix_min(e->a, r->extents.at[0], ix_sub(e->a, r->whole_extent, r->part_start));
  }
}

Vals emit_reduction(Emitter *e, const Generic *g, Indices loops, Vals initial) {
  Builder *b = e->b;
  Reduction r = {g};
  APPEND(b, r.loops, loops);
  for (int loop = 0; loop < g->loops; loop++)
    if (g->is_reduction[loop] && ix_static(loop_extent(e, g, loop)) != 1) {
      PUSH(b, r.reduced, loop);
      PUSH(b, r.extents, loop_extent(e, g, loop));
    }
  for (int i = 0; i < initial.count; i++) {
    MlirValue value = exact_value(e, initial.at[i], element_of(result(g->op, i)));
    PUSH(b, r.initial, broadcast_to(b, value, e->lanes));
  }
  trim_ragged_part(e, &r);
  r.combiner = find_combiner(b, g, &r.combining);

  Schedules candidates = {0};
  if (r.combiner && e->lanes == 1 && e->vector_lanes > 1)
    candidates = list_schedules(e, r.extents.count, INTS(e->vector_lanes));
  PUSH(b, candidates, (Schedule){r.extents.count > 0, 1});
  emit_nest(e, choose_schedule(e, candidates, emit_nest, &r), &r);

  Vals results = {0};
  for (int i = 0; i < r.results.count; i++)
    PUSH(b, results, (Val){r.results.at[i]});
  return results;
}
