// Finds the keys that a mask hides from a whole block of queries, so that attention can skip them.
//
// A mask is whatever the program does to the scores, so the test is to run those ops on the least
// and the greatest score that the magnitudes of the queries and the keys allow. Keys are skipped if
// their logits are very low either way. Afterwards each query must have seen a logit so much
// greater that their weights would have been exactly zero. If one has not, as in a row that a
// finite mask hides whole, the block is done again with all keys. Nothing is skipped if a query, a
// key or a value is not finite, since a hidden NaN still reaches the result.
#include "Target/CPU/OnlineAttention.h"
#include "Target/Codegen/Formula.h"
#include "Target/Codegen/Math.h"

#include <math.h>

static const double HIDDEN_LOGIT = -1000;
static const double MAX_SCORE = 1e30;
static const double ROUNDING_MARGIN = 1.01;

static Buffer *on_stack(Emitter *e, MlirType element, int64_t count) {
  MlirValue data = stack_memory(e->b, count * bit_width(element) / 8);
  return buffer_of_elements(e, data, element, COPY(e->b, INDICES(ix_constant(e->a, count))), -1);
}

static MlirValue get(Emitter *e, const Buffer *buffer, int position) {
  return load_element(e, buffer, INDICES(ix_constant(e->a, position))).value;
}

static void put(Emitter *e, const Buffer *buffer, int position, MlirValue value) {
  store_element(e, buffer, INDICES(ix_constant(e->a, position)), (Val){value});
}

Skipping prepare_skipping(QueryBlock *q) {
  Emitter *e = q->k->e;
  Skipping s = {q, on_stack(e, int_type(e->b, 64), 1)};
  s.magnitudes = on_stack(e, f32_type(e->b), 2);
  s.greatest_skipped = on_stack(e, f32_type(e->b), 1);
  put(e, s.measured_batch, 0, s_i64(e->b, -1));
  return s;
}

//===- A bound on the scores ------------------------------------------------------------------===//

typedef struct {
  MatmulView *v;
  int position;               // of the operand
  int inner_loop, outer_loop; // the first runs along the lanes
  Span outer;
} Scan;

// As integers, the magnitudes are in order, with the NaNs last.
static Values take_magnitudes(Emitter *e, const Index *position, Values greatest, void *data) {
  Scan *s = data;
  s->v->loops.at[s->inner_loop] = position;
  Loop loop = open_loop(e, s->outer, greatest);
  if (s->outer_loop < 0)
    set_loops(s->v, s->v->c.m, loop.counter);
  else
    s->v->loops.at[s->outer_loop] = loop.counter;
  MlirValue x = broadcast_to(e->b, matmul_operand(s->v, s->position).value, e->lanes);
  MlirValue bits = s_with_int(e->b, "arith.andi", bits_of(e->b, x), INT32_MAX);
  return close_loop(e, &loop, VALUES(s_max(e->b, loop.carried.at[0], bits)));
}

static MlirValue greatest_magnitude(Scan s, int lanes) {
  Emitter *e = s.v->e;
  Values greatest = VALUES(s_int(e->b, vector_type(lanes, int_type(e->b, 32)), 0));
  Span inner = whole_span(e, s.v->extents.at[s.inner_loop]);
  greatest = emit_vectors(e, inner, lanes, greatest, take_magnitudes, &s);
  return from_bits(e->b, reduce_lanes(e->b, "maxsi", greatest.at[0]));
}

static MlirValue rhs_magnitude(PackedMatmul *p) {
  MatmulView *v = &p->v;
  return greatest_magnitude((Scan){v, 1, v->c.n, (int)v->c.k.at[0], whole_span(v->e, v->k)},
                            p->u.lanes);
}

// Neighbouring tasks have the same keys and values, so only the first of a run measures them. The
// bound is a NaN if nothing may be skipped.
static MlirValue bound_scores(Skipping *s) {
  QueryBlock *q = s->q;
  MatmulView *v = &q->scores.p.v;
  Emitter *e = v->e;
  Builder *b = e->b;
  MlirValue batch = ix_value(e->a, q->batch);
  Control is_new = begin_if(b, s_compare(b, NE, batch, get(e, s->measured_batch, 0)), (Types){0});
  put(e, s->measured_batch, 0, batch);
  put(e, s->magnitudes, 0, rhs_magnitude(&q->scores.p));
  put(e, s->magnitudes, 1, rhs_magnitude(&q->output.p));
  end_control(b, &is_new, (Values){0});
  MlirValue bound = greatest_magnitude((Scan){v, 0, (int)v->c.k.at[0], -1, q->rows}, q->lanes);
  bound = s_mul(b, bound, get(e, s->magnitudes, 0));
  bound = s_mul(b, bound, like(b, bound, ROUNDING_MARGIN * (double)ix_static(v->k)));
  bound = where(b, bound, GT, MAX_SCORE, NAN, bound);
  MlirValue has_finite_values = holds(b, get(e, s->magnitudes, 1), LT, INFINITY);
  return s_select(b, has_finite_values, bound, like(b, bound, NAN));
}

//===- Attempts -------------------------------------------------------------------------------===//

void begin_attempt(Skipping *s) {
  Emitter *e = s->q->k->e;
  Builder *b = e->b;
  struct Element *elements = e->elements;
  MlirValue is_long = ix_less(e->a, ix_constant(e->a, MIN_KEYS_TO_SKIP - 1), s->q->scores.p.v.n);
  Control branch = begin_if(b, is_long, TYPES(f32_type(b)));
  begin_else(b, &branch, VALUES(bound_scores(s)));
  s->score_bound = end_control(b, &branch, VALUES(s_float(b, f32_type(b), NAN))).at[0];
  e->elements = elements;
  MlirValue has_bound = s_not(b, s_is_nan(b, s->score_bound));
  s->attempts = begin_while(b, VALUES(has_bound));
  s->may_skip = s->attempts.carried.at[0];
  put(e, s->greatest_skipped, 0, s_float(b, f32_type(b), -INFINITY));
}

void end_attempt(Skipping *s) {
  Emitter *e = s->q->k->e;
  Builder *b = e->b;
  MlirValue skipped = get(e, s->greatest_skipped, 0);
  Control is_finite = begin_if(b, holds(b, skipped, GT, -INFINITY), TYPES(int_type(b, 1)));
  Loop loop;
  const Index *row = open_queries(s->q, &loop, VALUES(s_bool(b, false)));
  MlirValue gap = s_sub(b, skipped, load_element(e, s->q->maxima, INDICES(row)).value);
  MlirValue matters = s_or(b, loop.carried.at[0], holds(b, gap, GE, VANISHING_EXPONENT));
  begin_else(b, &is_finite, close_loop(e, &loop, VALUES(matters)));
  begin_do(b, &s->attempts, end_control(b, &is_finite, VALUES(s_bool(b, false))).at[0]);
  end_control(b, &s->attempts, VALUES(s_bool(b, false)));
}

//===- Probing --------------------------------------------------------------------------------===//

// The greatest logit that these steps of keys can have in any query of the block, with infinity for
// a NaN. The last step of all overlaps the one before, so no vector needs a mask.
static MlirValue greatest_logit(Skipping *s, Span steps) {
  QueryBlock *q = s->q;
  Emitter *e = q->k->e;
  Builder *b = e->b;
  Algebra *a = e->a;
  MlirValue negated = s_unary(b, "arith.negf", s->score_bound);
  MlirValue lowest = s_float(b, vector_type(q->key_step, f32_type(b)), -INFINITY);
  Loop loop;
  open_queries(q, &loop, VALUES(lowest, s_float(b, type_of(lowest), 0)));
  Loop step = open_loop(e, steps, loop.carried);
  const Index *first = ix_scale(a, step.counter, q->key_step);
  if (ix_static(ix_mod(a, q->scores.p.v.n, ix_constant(a, q->key_step))) != 0)
    first = ix_min(a, first, ix_offset(a, q->scores.p.v.n, -q->key_step));
  const Index *keys = ix_add(a, first, ix_lane(a, q->key_step));
  e->lanes = q->key_step;
  MlirValue low = logit_of(q, keys, negated);
  MlirValue high = logit_of(q, keys, s->score_bound);
  e->lanes = 1;
  MlirValue greatest = quick_max(b, quick_max(b, low, high), step.carried.at[0]);
  MlirValue is_nan = s_or(b, s_is_nan(b, low), s_is_nan(b, high));
  MlirValue nans = s_select(b, is_nan, like(b, low, INFINITY), step.carried.at[1]);
  Values found = close_loop(e, &loop, close_loop(e, &step, VALUES(greatest, nans)));
  return greatest_lane(b, where(b, found.at[1], GT, 0, INFINITY, found.at[0]));
}

// What the next probe looks at. A block whose first step is hidden is often hidden whole, and its
// mask is read fastest along the rows.
enum { FIRST_STEP, ALL_STEPS, FRONT_STEP, BACK_STEP, NOTHING };

static MlirValue is_probe(Builder *b, MlirValue probe, int kind) {
  return s_compare(b, EQ, probe, s_i64(b, kind));
}

static MlirValue next_probe(Builder *b, MlirValue probe, MlirValue was_hidden) {
  MlirValue is_first = is_probe(b, probe, FIRST_STEP);
  MlirValue following = s_add(b, probe, s_i64(b, 1));
  MlirValue if_hidden = s_select(b, is_first, following, probe);
  return s_select(b, was_hidden, if_hidden, s_select(b, is_first, s_i64(b, BACK_STEP), following));
}

Span trim_hidden_steps(Skipping *s, Span steps) {
  Emitter *e = s->q->k->e;
  Builder *b = e->b;
  MlirValue probe = s_i64(b, FIRST_STEP);
  probe = s_select(b, s->may_skip, probe, s_i64(b, NOTHING));
  MlirValue begin = ix_value(e->a, steps.begin);
  Control loop = begin_while(b, VALUES(begin, ix_value(e->a, steps.end), probe));
  MlirValue has_steps = s_compare(b, LT, loop.carried.at[0], loop.carried.at[1]);
  begin_do(b, &loop, s_and(b, has_steps, s_not(b, is_probe(b, loop.carried.at[2], NOTHING))));
  begin = loop.carried.at[0];
  MlirValue end = loop.carried.at[1];
  probe = loop.carried.at[2];
  MlirValue at_back = is_probe(b, probe, BACK_STEP);
  MlirValue from = s_select(b, at_back, s_sub(b, end, s_i64(b, 1)), begin);
  MlirValue to = s_add(b, from, s_i64(b, 1));
  to = s_select(b, is_probe(b, probe, ALL_STEPS), end, to);
  Span probed = {ix_natural(e->a, from), .extent = steps.extent};
  probed.end = ix_natural(e->a, to);
  MlirValue logit = greatest_logit(s, probed);
  MlirValue is_hidden = holds(b, logit, LT, HIDDEN_LOGIT);
  MlirValue skipped = get(e, s->greatest_skipped, 0);
  put(e, s->greatest_skipped, 0, s_select(b, is_hidden, quick_max(b, logit, skipped), skipped));
  begin = s_select(b, s_and(b, is_hidden, s_not(b, at_back)), to, begin);
  end = s_select(b, s_and(b, is_hidden, at_back), from, end);
  Values left = end_control(b, &loop, VALUES(begin, end, next_probe(b, probe, is_hidden)));
  const Index *first = ix_natural(e->a, left.at[0]);
  return (Span){first, ix_natural(e->a, left.at[1]), steps.extent};
}
