// Attention in one kernel. A workgroup takes a block of queries through the keys, block by block.
// It keeps a running maximum for each query, and rescales what it has summed whenever that grows,
// so the scores never leave the workgroup.
#include "Target/GPU/Attention.h"
#include "Analysis/Softmax.h"
#include "Target/Codegen/Formula.h"
#include "Target/GPU/ReductionGroup.h"
#include "Target/GPU/SharedTiles.h"

#include <math.h>

enum { VALUE_TILE_ELEMENTS = 1024, MAX_VALUE_STEPS = 32 }; // the values in shared memory at once

MatmulIndex open_attention_grid(Attention *a, int threads) {
  GpuKernel *k = a->scores.kernel;
  Emitter *e = &k->e;
  bool has_output = ix_static(a->output.operands[RHS].lines) > 0;
  Indices grid =
      INDICES(a->scores.v.batch, ix_ceil_div(e->a, a->scores.operands[LHS].lines, k->config.mc));
  open_grid(k, threads, ix_scale(e->a, ix_product(e->a, grid), has_output));
  Indices block = ix_split(e->a, k->workgroup, grid);
  return (MatmulIndex){block.at[0], ix_scale(e->a, block.at[1], k->config.mc),
                       ix_constant(e->a, 0)};
}

Span key_blocks(Attention *a, const Index *first_row, int rows) {
  Emitter *e = &a->scores.kernel->e;
  int nc = a->scores.kernel->config.nc;
  Span blocks = whole_span(e, ix_ceil_div(e->a, a->output.v.k, nc));
  if (!a->is_causal || ix_static(blocks.end) == 1)
    return blocks;
  // The rows go through the queries once for each head that shares the keys.
  const Index *queries = extents_of(e, a->softmax_input).at[rank_of(a->softmax_input) - 2];
  const Index *keys = ix_offset(e->a, ix_mod(e->a, first_row, queries), rows);
  blocks.end = ix_ceil_div(e->a, ix_min(e->a, keys, a->output.v.k), nc);
  return blocks;
}

MlirValue score_at(Attention *a, MatmulIndex cell, MlirValue acc) {
  Emitter *e = &a->scores.kernel->e;
  const Index *keys = a->scores.operands[RHS].lines;
  MlirValue is_key = ix_less(e->a, cell.column, keys);
  cell.column = clamped(a->scores.kernel, cell.column, keys);
  MlirValue score = epilogue_at(&a->scores, cell, acc, a->softmax_input).val.value;
  return s_select(e->b, is_key, score, s_float(e->b, f32_type(e->b), -INFINITY));
}

void resume_running(Running *r, Values state) {
  r->state = state;
  r->maxima = state.at;
  r->sums = r->maxima + r->queries;
  r->accs = (Values){r->sums + r->queries, state.count - 2 * r->queries};
}

void start_running(Builder *b, Running *r, Values accs) {
  Values state = {0};
  for (int i = 0; i < 2 * r->queries; i++)
    PUSH(b, state, s_float(b, f32_type(b), i < r->queries ? -INFINITY : 0));
  APPEND(b, state, accs);
  resume_running(r, state);
}

void weigh_scores(Builder *b, Running *r, int query, MlirValue maximum, Values scores) {
  // While every key so far is masked, there is nothing to subtract.
  MlirValue shift = where(b, maximum, EQ, -INFINITY, 0, maximum);
  MlirValue decay = r->exp(b, s_sub(b, r->maxima[query], shift));
  r->maxima[query] = maximum;
  r->sums[query] = s_mul(b, r->sums[query], decay);
  for (int i = 0; i < r->accs.count; i++)
    if (i / r->acc_run % r->queries == query)
      r->accs.at[i] = s_mul(b, r->accs.at[i], decay);
  for (int i = 0; i < scores.count; i++)
    if (i / r->score_run % r->queries == query) {
      scores.at[i] = r->exp(b, s_sub(b, scores.at[i], shift));
      r->sums[query] = s_add(b, r->sums[query], scores.at[i]);
    }
}

void divide_by_sums(Attention *a, Running *r) {
  Emitter *e = &a->output.kernel->e;
  Builder *b = e->b;
  for (int i = 0; i < r->accs.count; i++) {
    MlirValue sum = r->sums[i / r->acc_run % r->queries];
    MlirValue is_empty = a->masked_rows_give_zero
                             ? holds(b, sum, EQ, 0)
                             : ix_less(e->a, a->output.v.k, ix_constant(e->a, 1));
    r->accs.at[i] = s_div(b, r->accs.at[i], s_select(b, is_empty, like(b, sum, 1), sum));
  }
}

//===- Without tensor cores -------------------------------------------------------------------===//

typedef struct {
  Attention *a;
  GpuKernel *k;
  ThreadTiling scores, output; // which give a thread the same queries
  ReductionGroup group;        // the threads that have those queries
  Buffer *tiles[2], *weights, *values;
  MatmulIndex corner;
  Running r;
} OnlineSoftmax;

MlirValue exact_exp(Builder *b, MlirValue x) { return s_unary(b, "math.exp", x); }

// Turns one query's accumulators of the first matmul into weights in shared memory.
static void weigh_row(OnlineSoftmax *f, int query, Values scores, const Index *first_key) {
  GpuKernel *k = f->k;
  Emitter *e = &k->e;
  const Index *line = own_line(k, f->scores, LHS, ix_constant(e->a, query));
  MatmulIndex cell = {f->corner.batch, clamped(k, ix_add(e->a, f->corner.row, line),
                                               f->a->scores.operands[LHS].lines)};
  MlirValue *own = scores.at + (ptrdiff_t)query * f->r.score_run;
  MlirValue peak = f->r.maxima[query];
  Indices keys = {0};
  for (int i = 0; i < f->r.score_run; i++) {
    PUSH(e->b, keys, own_line(k, f->scores, RHS, ix_constant(e->a, i)));
    cell.column = ix_add(e->a, first_key, keys.at[i]);
    own[i] = score_at(f->a, cell, own[i]);
    peak = s_max(e->b, peak, own[i]);
  }
  peak = group_reduce(k, &f->group, combiner_named("arith.maximumf"), peak);
  weigh_scores(e->b, &f->r, query, peak, scores);
  for (int i = 0; i < keys.count; i++)
    store_element(e, f->weights, INDICES(keys.at[i], line), (Val){own[i]});
}

static Values weigh_values(OnlineSoftmax *f, const Index *first_key, Values accs) {
  GpuKernel *k = f->k;
  Emitter *e = &k->e;
  int64_t steps = ix_static(f->values->sizes.at[0]);
  Loop loop = open_loop(e, whole_span(e, ix_constant(e->a, f->k->config.nc / steps)), accs);
  const Index *first = ix_scale(e->a, loop.counter, steps);
  copy_tile(&f->a->output, RHS, f->values, f->corner, ix_add(e->a, first_key, first));
  k->target->barrier(&k->f);
  accs = multiply_tiles(k, f->output, f->weights, first, f->values, loop.carried);
  k->target->barrier(&k->f);
  return close_loop(e, &loop, accs);
}

static void take_keys(OnlineSoftmax *f) {
  Emitter *e = &f->k->e;
  start_running(e->b, &f->r, zero_accs(f->k, f->output, f32_type(e->b)));
  Loop loop =
      open_loop(e, key_blocks(f->a, f->corner.row, block_lines(f->scores, LHS)), f->r.state);
  resume_running(&f->r, loop.carried);
  const Index *first_key = ix_scale(e->a, loop.counter, f->k->config.nc);
  Values scores = multiply_block(&f->a->scores, f->scores, f->tiles,
                                 (MatmulIndex){f->corner.batch, f->corner.row, first_key});
  for (int query = 0; query < f->r.queries; query++)
    weigh_row(f, query, scores, first_key);
  Values accs = weigh_values(f, first_key, f->r.accs);
  for (int i = 0; i < accs.count; i++)
    f->r.accs.at[i] = accs.at[i];
  resume_running(&f->r, close_loop(e, &loop, f->r.state));
}

static void emit_flash(GpuKernel *k, Attention *a) {
  Emitter *e = &k->e;
  MlirType f32 = f32_type(e->b);
  int head = (int)ix_static(a->output.operands[RHS].lines);
  const Config *c = &k->config;
  int width = c->group_size;
  OnlineSoftmax f = {
      a, k,
      .scores = {.threads = {c->mc / c->tile.mr, width}, .lines = {c->tile.mr, c->nc / width}}};
  f.output = f.scores;
  f.output.lines[RHS] = head ? (int)ceil_div(head, width) : 1;
  f.corner = open_attention_grid(a, f.scores.threads[LHS] * width);
  f.group = group_in_workgroup(k, width, 1);
  for (Side side = LHS; side <= RHS; side++)
    f.tiles[side] = tile_buffer(k, f.scores, side, c->tile.kc, f32);
  f.weights = tile_buffer(k, f.scores, LHS, c->nc, f32);
  int steps = VALUE_TILE_ELEMENTS / power_of_two(head, MAX_VALUE_STEPS, VALUE_TILE_ELEMENTS);
  f.values = tile_buffer(k, f.output, RHS, steps, f32);

  f.r = (Running){c->tile.mr, f.scores.lines[RHS], f.output.lines[RHS], exact_exp};
  take_keys(&f);
  for (int query = 0; query < f.r.queries; query++)
    f.r.sums[query] = group_reduce(k, &f.group, combiner_named("arith.addf"), f.r.sums[query]);
  divide_by_sums(a, &f.r);
  store_accs(&a->output, f.output, f.corner, f.r.accs);
}

Attention view_as_attention(GpuKernel *k) {
  Ops contractions = contractions_in(k->e.b, k->ops);
  SoftmaxMatch softmax = match_softmax(k->e.b, operand(contractions.at[1], 0));
  if (contractions.count != 2 || !softmax.input.ptr)
    fail(k->e.b, "a kernel with several matmuls must have a softmax between two");
  Attention a = {.softmax_input = softmax.input,
                 .masked_rows_give_zero = softmax.masked_rows_give_zero,
                 .is_causal = softmax.is_causal};
  a.scores = read_matmul(k, contractions.at[0]);
  a.output = read_matmul(k, contractions.at[1]);
  return a;
}

void emit_online_softmax(GpuKernel *k) {
  Attention a = view_as_attention(k);
  if (k->config.instruction == FMA)
    emit_flash(k, &a);
  else
    k->target->emit_mma_attention(&a);
}
