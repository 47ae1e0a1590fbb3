// Attention with few queries, as in a step of decoding. There are too few of them to fill a device,
// so the keys are split. In the first phase a workgroup weighs one block of keys against its own
// maximum. The second rescales the blocks' results to the common maximum, and adds them up.
#include "Dialect/Tallow/Attributes.h"
#include "Target/Codegen/Formula.h"
#include "Target/GPU/Attention.h"
#include "Target/GPU/BlockProduct.h"
#include "Target/GPU/ReductionGroup.h"

#include <math.h>

enum { PART_THREADS = 8 }; // that share the blocks of one result, in the second phase

typedef struct {
  Attention a;
  int head;
  // [batch, rows, blocks, head + 2]: a block's weighted values, its maximum, and its weights' sum.
  // Only the maximum is written if that is minus infinity.
  const Buffer *parts;
  const Index *batch, *first_row, *block;
  const Buffer *weights; // [rows, keys] of the workgroup. They start as its scores
} Split;

// A thread's runs go along the operand's memory.
static BlockShape shape_for(GpuKernel *k, const GpuMatmul *p, int columns, int steps) {
  enum { THREADS_ALONG_K = 8, STEPS_IN_FLIGHT = 4 };
  const MatmulOperand *rhs = &p->operands[RHS];
  int run = TALLOW_GPU_ALIGNMENT / element_bytes(k->e.b, rhs->type, false);
  BlockShape s = {k->config.gemv_mr, .is_interleaved = !rhs->is_k_contiguous};
  s.nr = s.is_interleaved ? run : columns * THREADS_ALONG_K / GEMV_THREADS;
  s.nr = (int)clamp(s.nr, 1, columns);
  s.group_size = GEMV_THREADS * s.nr / columns;
  int most = s.is_interleaved ? power_of_two(steps / s.group_size, 1, STEPS_IN_FLIGHT) : run;
  s.kr = (int)common_divisor(steps, most);
  return s;
}

static const Index *row_count(const Split *s) { return s->a.scores.operands[LHS].lines; }

static void store_part(GpuKernel *k, const Split *s, const Index *row, const Index *column,
                       MlirValue value) {
  Emitter *e = &k->e;
  row = ix_add(e->a, s->first_row, row);
  Guard guard = begin_guard(k, ix_less(e->a, row, row_count(s)));
  store_element(e, s->parts, INDICES(s->batch, row, s->block, column), (Val){value});
  end_guard(k, &guard);
}

//===- One block of keys ----------------------------------------------------------------------===//

// Whether any of the workgroup's rows sees one of its keys, as far as ATTR_KEY_RANGE tells.
static MlirValue sees_block(GpuKernel *k, Split *s) {
  Emitter *e = &k->e;
  Builder *b = e->b;
  MlirOperation masking = definer(s->a.softmax_input);
  if (!masking.ptr || !get_attr(masking, ATTR_KEY_RANGE).ptr)
    return s_bool(b, true);
  Generic g = read_generic(b, masking);
  MatmulView *v = &s->a.scores.v;
  MlirValue first = ix_value(e->a, ix_scale(e->a, s->block, k->config.gemv_nc));
  first = s_cast(b, "arith.trunci", first, element_of(g.operands.at[1]));
  MlirValue end = s_with_int(b, "arith.addi", first, k->config.gemv_nc);
  MlirValue sees = s_bool(b, false);
  set_loops(v, v->c.batch, s->batch);
  for (int i = 0; i < k->config.gemv_mr; i++) {
    set_loops(v, v->c.m, clamped(k, ix_offset(e->a, s->first_row, i), row_count(s)));
    Indices at = forward_index(e, result(v->g.op, 0), matmul_result_index(v), s->a.softmax_input);
    Indices loops = loops_touching(e, &g, g.inputs, at);
    MlirValue bounds[2];
    for (int j = 0; j < COUNT(bounds); j++)
      bounds[j] =
          held_value(e, element_at(e, g.operands.at[1 + j], operand_index(e, &g, 1 + j, loops)));
    MlirValue starts_before = s_compare(b, LT, bounds[0], end);
    sees = s_or(b, sees, s_and(b, starts_before, s_compare(b, GT, bounds[1], first)));
  }
  return sees;
}

static void keep_score(GpuKernel *k, const Index *row, const Index *key, MlirValue sum,
                       void *split) {
  Algebra *a = k->e.a;
  Split *s = split;
  MatmulIndex cell = {s->batch, clamped(k, ix_add(a, s->first_row, row), row_count(s)),
                      ix_add(a, ix_scale(a, s->block, k->config.gemv_nc), key)};
  store_element(&k->e, s->weights, INDICES(row, key), (Val){score_at(&s->a, cell, sum)});
}

static void keep_weighted_sum(GpuKernel *k, const Index *row, const Index *column, MlirValue sum,
                              void *split) {
  Split *s = split;
  Guard guard = begin_guard(k, ix_less(k->e.a, column, ix_constant(k->e.a, s->head)));
  store_part(k, s, row, column, sum);
  end_guard(k, &guard);
}

static MlirValue reduce_row(GpuKernel *k, const Split *s, const Index *row, const char *op) {
  Emitter *e = &k->e;
  MlirValue identity = identity_of(e->b, combiner_named(op), f32_type(e->b));
  Loop loop = open_loop(e, whole_span(e, s->weights->sizes.at[1]), VALUES(identity));
  MlirValue term = load_element(e, s->weights, INDICES(row, loop.counter)).value;
  return close_loop(e, &loop, VALUES(s_binary(e->b, op, loop.carried.at[0], term))).at[0];
}

// While every key is masked, there is nothing to subtract.
static MlirValue weight_of(Builder *b, MlirValue score, MlirValue maximum) {
  MlirValue shift = where(b, maximum, EQ, -INFINITY, 0, maximum);
  return s_unary(b, "math.exp", s_sub(b, score, shift));
}

static void weigh_block(GpuKernel *k, const Split *s) {
  Emitter *e = &k->e;
  int64_t rows = k->config.gemv_mr;
  const Buffer *maxima = shared_buffer(k, f32_type(e->b), INTS(rows));
  k->target->barrier(&k->f);
  SharedLoop loop = open_shared_loop(k, rows);
  MlirValue maximum = reduce_row(k, s, loop.position, "arith.maximumf");
  store_element(e, maxima, INDICES(loop.position), (Val){maximum});
  store_part(k, s, loop.position, ix_constant(e->a, s->head), maximum);
  close_shared_loop(k, &loop);

  k->target->barrier(&k->f);
  loop = open_shared_loop(k, rows * k->config.gemv_nc);
  Indices at = ix_split(e->a, loop.position, s->weights->sizes);
  MlirValue score = load_element(e, s->weights, at).value;
  maximum = load_element(e, maxima, INDICES(at.at[0])).value;
  store_element(e, s->weights, at, (Val){weight_of(e->b, score, maximum)});
  close_shared_loop(k, &loop);

  k->target->barrier(&k->f);
  loop = open_shared_loop(k, rows);
  store_part(k, s, loop.position, ix_constant(e->a, s->head + 1),
             reduce_row(k, s, loop.position, "arith.addf"));
  close_shared_loop(k, &loop);
}

static void emit_blocks(GpuKernel *k, Split *s) {
  Emitter *e = &k->e;
  int mr = k->config.gemv_mr;
  int nc = k->config.gemv_nc;
  Indices grid =
      INDICES(s->a.scores.v.batch, s->parts->sizes.at[2], ix_ceil_div(e->a, row_count(s), mr));
  open_grid(k, GEMV_THREADS, ix_product(e->a, grid));
  Indices place = ix_split_for_good(e->a, k->workgroup, grid);
  s->batch = place.at[0];
  s->block = place.at[1];
  s->first_row = ix_scale(e->a, place.at[2], mr);
  s->weights = shared_buffer(k, f32_type(e->b), INTS(mr, nc));

  MlirValue sees = sees_block(k, s);
  Guard guard = begin_guard(k, sees);
  BlockShape shape = shape_for(k, &s->a.scores, nc, (int)ix_static(s->a.scores.v.k));
  BlockProduct p = {&s->a.scores.v, shape, s->batch, s->first_row, s->block};
  multiply_few_rows(k, &p, keep_score, s);
  weigh_block(k, s);
  p.v = &s->a.output.v;
  p.shape = shape_for(k, &s->a.output, power_of_two(s->head, 1, MAX_HEAD_SIZE), nc);
  p.column_block = ix_constant(e->a, 0);
  p.lhs = s->weights;
  p.first_step = ix_scale(e->a, s->block, nc);
  multiply_few_rows(k, &p, keep_weighted_sum, s);
  end_guard(k, &guard);

  MlirValue has_row = ix_less(e->a, k->thread, ix_constant(e->a, mr));
  guard = begin_guard(k, s_and(e->b, has_row, s_not(e->b, sees)));
  store_part(k, s, k->thread, ix_constant(e->a, s->head), s_float(e->b, f32_type(e->b), -INFINITY));
  end_guard(k, &guard);
}

//===- All blocks together --------------------------------------------------------------------===//

// Reduces one column of the parts over the blocks. Given the maximum of all, it adds them up, each
// rescaled to that. Otherwise it finds the greatest.
static MlirValue over_blocks(GpuKernel *k, const Split *s, const ReductionGroup *group,
                             const Index *row, const Index *column, MlirValue maximum) {
  Emitter *e = &k->e;
  Builder *b = e->b;
  const Combiner *combiner = combiner_named(maximum.ptr ? "arith.addf" : "arith.maximumf");
  const Index *blocks = s->parts->sizes.at[2];
  MlirValue identity = identity_of(b, combiner, f32_type(b));
  Loop loop = open_loop(e, whole_span(e, ix_ceil_div(e->a, blocks, group->size)), VALUES(identity));
  const Index *block = ix_add(e->a, ix_scale(e->a, loop.counter, group->size), group->rank);
  MlirValue counts = ix_less(e->a, block, blocks);
  block = clamped(k, block, blocks);
  MlirValue term = load_element(e, s->parts, INDICES(s->batch, row, block, column)).value;
  if (maximum.ptr) {
    Indices at = INDICES(s->batch, row, block, ix_constant(e->a, s->head));
    MlirValue own = load_element(e, s->parts, at).value;
    counts = s_and(b, counts, holds(b, own, NE, -INFINITY));
    term = s_mul(b, term, weight_of(b, own, maximum));
  }
  term = s_binary(b, combiner->op, loop.carried.at[0], s_select(b, counts, term, identity));
  return group_reduce(k, group, combiner, close_loop(e, &loop, VALUES(term)).at[0]);
}

static void emit_combination(GpuKernel *k, Split *s) {
  Emitter *e = &k->e;
  const Index *head = ix_constant(e->a, s->head);
  Indices sizes = INDICES(s->a.scores.v.batch, row_count(s), head);
  ReductionGroup group = open_groups(k, ix_product(e->a, sizes), PART_THREADS, true);
  Indices at = ix_split_for_good(e->a, group.unit, sizes);
  s->batch = at.at[0];
  MlirValue maximum = over_blocks(k, s, &group, at.at[1], head, (MlirValue){0});
  MlirValue sum = over_blocks(k, s, &group, at.at[1], ix_offset(e->a, head, 1), maximum);
  MlirValue acc = over_blocks(k, s, &group, at.at[1], at.at[2], maximum);
  Running r = {.queries = 1, .acc_run = 1, .sums = &sum, .accs = {&acc, 1}};
  divide_by_sums(&s->a, &r);
  Guard guard = begin_guard(k, is_leader(k, &group));
  store_epilogue_at(&s->a.output, (MatmulIndex){at.at[0], at.at[1], at.at[2]}, acc);
  end_guard(k, &guard);
}

void emit_decode_attention(GpuKernel *k) {
  Algebra *a = k->e.a;
  Split s = {view_as_attention(k)};
  s.head = (int)ix_static(s.a.output.operands[RHS].lines);
  const Index *blocks = ix_ceil_div(a, s.a.output.v.k, k->config.gemv_nc);
  s.parts =
      phase_buffer(k, f32_type(k->e.b),
                   INDICES(s.a.scores.v.batch, row_count(&s), blocks, ix_constant(a, s.head + 2)));
  k->has_next_phase = !k->phase;
  (k->phase ? emit_combination : emit_blocks)(k, &s);
}
