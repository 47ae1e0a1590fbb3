// Attention with an online softmax. A task takes MC queries past the keys in blocks of NC, so its
// scores stay in the cache however long the sequence is. Each query keeps its greatest logit so
// far, and scales what it has summed down when that rises.
//
// The queries are copied to scratch memory, and padded to whole tiles. So the microkernels have one
// height and constant strides, whichever sizes are dynamic.
#include "Target/CPU/OnlineAttention.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"
#include "Target/Codegen/Formula.h"

#include <math.h>

enum { TYPICAL_KEYS = 256, REGISTERS_PER_EXP = 8 };

MlirValue quick_max(Builder *b, MlirValue x, MlirValue greatest) {
  return s_select(b, s_compare(b, GT, x, greatest), x, greatest);
}

// `count` lanes of x, from `first` on.
static MlirValue take_lanes(Builder *b, MlirValue x, int first, int count) {
  Ints lanes = {0};
  for (int lane = 0; lane < count; lane++)
    PUSH(b, lanes, first + lane);
  return build_value_with(b, "vector.shuffle", vector_type(count, element_of(x)), VALUES(x, x),
                          ATTRS({"mask", dense_i64_attr(b, lanes)}));
}

MlirValue greatest_lane(Builder *b, MlirValue x) {
  for (int half = lanes_of(x) / 2; half; half /= 2) {
    MlirValue upper = take_lanes(b, x, half, half);
    x = quick_max(b, upper, take_lanes(b, x, 0, half));
  }
  return build_value(b, "llvm.extractelement", element_of(x), VALUES(x, s_i64(b, 0)));
}

static MlirValue splat(const QueryBlock *q, double value) {
  Builder *b = q->k->e->b;
  return s_float(b, vector_type(q->lanes, f32_type(b)), value);
}

static MlirValue nonpositive_exp(Builder *b, MlirValue x) {
  MlirValue power = s_unary(b, "math.exp", x);
  set_attr(definer(power), ATTR_NONPOSITIVE, unit_attr(b));
  return power;
}

const Index *open_queries(QueryBlock *q, Loop *loop, Values carried) {
  Emitter *e = q->k->e;
  *loop = open_loop(e, q->rows, carried);
  set_loops(&q->scores.p.v, q->scores.p.v.c.m, loop->counter);
  set_loops(&q->output.p.v, q->output.p.v.c.m, loop->counter);
  return ix_sub(e->a, loop->counter, q->rows.begin);
}

MlirValue logit_of(QueryBlock *q, const Index *keys, MlirValue score) {
  MatmulView *v = &q->scores.p.v;
  v->loops.at[v->c.n] = keys;
  Val logit = matmul_epilogue(v, score, q->softmax.input).val;
  return broadcast_to(v->e->b, logit.value, v->e->lanes);
}

// Where a loop over vectors is.
typedef struct {
  QueryBlock *q;
  const Index *row;   // in the block
  const Index *first; // column of the scratch memory
  MlirValue factor;
  const Buffer *buffer;
} Place;

static Indices in_scratch(Emitter *e, const Place *p, const Index *column) {
  return COPY(e->b, INDICES(p->row, p->first ? ix_sub(e->a, column, p->first) : column));
}

static void for_vectors(Place p, Span span, LaneBody *body) {
  emit_vectors(p.q->k->e, span, p.q->lanes, (Values){0}, body, &p);
}

//===- The matmuls ----------------------------------------------------------------------------===//

static Val scratch_lhs(Microkernel *u, const Index *row, Indices k) {
  BlockMatmul *m = (BlockMatmul *)u;
  return load_element(u->e, m->lhs, INDICES(row, ix_sub(u->e->a, k.at[0], m->first_term)));
}

static BlockMatmul read_block_matmul(KernelCode *k, MlirOperation op, RegisterTile tile) {
  Ops all = k->ops;
  k->ops = (Ops){&op, 1};
  BlockMatmul m = {read_packed_matmul(k, tile), .first_term = ix_constant(k->e->a, 0)};
  k->ops = all;
  m.p.u.lhs = scratch_lhs;
  m.p.u.m = ix_constant(k->e->a, tile.mr);
  return m;
}

static Span row_tiles(QueryBlock *q, int mr) {
  Emitter *e = q->k->e;
  const Index *rows = ix_sub(e->a, q->rows.end, q->rows.begin);
  return whole_span(e, ix_ceil_div(e->a, ix_natural(e->a, ix_value(e->a, rows)), mr));
}

// It prefetches from `ahead` on, and gives how far it got.
static MlirValue multiply_tile(Microkernel *u, const Index *row_tile, MlirValue ahead) {
  TileRows rows = {ix_scale(u->e->a, row_tile, u->tile.mr), u->m};
  return emit_microkernel(u, rows, ahead);
}

static int64_t tiles_in_block(const QueryBlock *q, const Microkernel *u) {
  return ceil_div(q->k->config.mc, u->tile.mr);
}

// `count` tiles of `width` keys, from `first` on. The microkernel stores straight to the weights.
static void score_tiles(QueryBlock *q, const Index *origin, const Index *first, const Index *count,
                        int width) {
  Emitter *e = q->k->e;
  BlockMatmul m = q->scores;
  Microkernel *u = &m.p.u;
  u->tile.nr = width;
  u->n = ix_constant(e->a, (int64_t)width * u->panel_width); // no tile reaches past the panels
  u->prefetch_bytes = 0;
  share_prefetching(u, ix_constant(e->a, tiles_in_block(q, u)));
  Loop columns = open_loop(e, whole_span(e, count), (Values){0});
  u->first_column = ix_add(e->a, first, ix_scale(e->a, columns.counter, width));
  Buffer window = *q->weights;
  const Index *bytes = ix_scale(e->a, ix_sub(e->a, u->first_column, origin), sizeof(float));
  window.data = offset_pointer(e->b, window.data, ix_value(e->a, bytes));
  u->accs = &window;
  MlirValue next = panel_address(u, ix_offset(e->a, u->first_column, width));
  Loop rows = open_loop(e, row_tiles(q, u->tile.mr), VALUES(next));
  u->first_acc_row = ix_scale(e->a, rows.counter, u->tile.mr);
  close_loop(e, &rows, VALUES(multiply_tile(u, rows.counter, rows.carried.at[0])));
  close_loop(e, &columns, (Values){0});
}

static void score_keys(QueryBlock *q, Span steps) {
  Algebra *a = q->k->e->a;
  int nr = q->scores.p.u.tile.nr;
  const Index *origin = ix_scale(a, steps.begin, q->key_step);
  const Index *count = ix_natural(a, ix_value(a, ix_sub(a, steps.end, steps.begin)));
  const Index *per_tile = ix_constant(a, nr / q->key_step);
  const Index *tiles = ix_div(a, count, per_tile);
  const Index *rest = ix_mod(a, count, per_tile);
  if (ix_static(tiles) != 0)
    score_tiles(q, origin, origin, tiles, nr);
  if (ix_static(rest) != 0)
    score_tiles(q, origin, ix_add(a, origin, ix_scale(a, tiles, nr)), rest, q->key_step);
}

static void add_tile(QueryBlock *q, const Microkernel *u, const Index *first_row) {
  Emitter *e = q->k->e;
  Loop rows = open_loop(e, whole_span(e, u->m), (Values){0});
  const Index *row = ix_add(e->a, first_row, rows.counter);
  MlirValue scale = load_element(e, q->scales, INDICES(row)).value;
  scale = broadcast_to(e->b, scale, u->lanes);
  const Index *lane = ix_lane(e->a, u->lanes);
  e->lanes = u->lanes;
  for (int i = 0; i < u->tile.nr; i += u->lanes) {
    const Index *column = ix_offset(e->a, lane, i);
    Indices at = INDICES(row, ix_add(e->a, u->first_column, column));
    MlirValue part = load_element(e, u->accs, INDICES(rows.counter, column)).value;
    MlirValue past = load_element(e, q->totals, at).value;
    store_element(e, q->totals, at, (Val){s_fma(e->b, past, scale, part)});
  }
  e->lanes = 1;
  close_loop(e, &rows, (Values){0});
}

// The values that the next tile of columns will read, or behind the last one those of the next
// keys, lie in several panels. Each tile of rows prefetches a part of one.
static MlirValue values_ahead(QueryBlock *q, Span keys, const Index *column_tile,
                              const Index *row_tile) {
  Microkernel *u = &q->output.p.u;
  Algebra *a = u->e->a;
  int64_t panels = ceil_div(u->tile.nr, u->panel_width);
  int64_t parts = clamp(tiles_in_block(q, u) / panels, 1, INT64_MAX);
  share_prefetching(u, ix_constant(a, parts * panels));
  Indices tile = ix_split(a, ix_offset(a, column_tile, 1),
                          INDICES(ix_constant(a, 2), ix_ceil_div(a, u->n, u->tile.nr)));
  Indices share = ix_split(a, row_tile, INDICES(ix_constant(a, parts + 1), ix_constant(a, panels)));
  const Index *count = ix_natural(a, ix_value(a, ix_sub(a, keys.end, keys.begin)));
  const Index *key = ix_add(a, keys.begin, ix_mul(a, tile.at[0], count));
  key = ix_add(a, key, ix_mul(a, share.at[0], ix_ceil_div(a, count, parts)));
  const Index *column =
      ix_add(a, ix_scale(a, tile.at[1], u->tile.nr), ix_scale(a, share.at[1], u->panel_width));
  const Index *offset = offset_in(u->e, u->packed, u->rhs(u, column, INDICES(key)));
  return offset_pointer(u->e->b, u->packed->data,
                        ix_value(a, ix_scale(a, offset, stored_bytes(u->e, u->packed))));
}

static void weigh_values(QueryBlock *q, Span keys) {
  Emitter *e = q->k->e;
  Microkernel *u = &q->output.p.u;
  q->output.first_term = keys.begin;
  u->terms = keys;
  Loop columns = open_loop(e, whole_span(e, ix_ceil_div(e->a, u->n, u->tile.nr)), (Values){0});
  u->first_column = ix_scale(e->a, columns.counter, u->tile.nr);
  Loop rows = open_loop(e, row_tiles(q, u->tile.mr), (Values){0});
  multiply_tile(u, rows.counter, values_ahead(q, keys, columns.counter, rows.counter));
  add_tile(q, u, ix_scale(e->a, rows.counter, u->tile.mr));
  close_loop(e, &rows, (Values){0});
  close_loop(e, &columns, (Values){0});
}

//===- The softmax ----------------------------------------------------------------------------===//
// Each step has its own loop over the queries, so that their chains of latencies overlap.

// The lanes beyond the last key get minus infinity, so that the next pass needs no mask.
static Values store_logits(Emitter *e, const Index *keys, Values greatest, void *data) {
  Place *p = data;
  MlirValue mask = e->mask;
  e->mask = (MlirValue){0};
  MlirValue score = load_element(e, p->q->weights, in_scratch(e, p, keys)).value;
  e->mask = mask;
  MlirValue logits = logit_of(p->q, keys, score);
  if (mask.ptr)
    logits = s_select(e->b, mask, logits, splat(p->q, -INFINITY));
  e->mask = (MlirValue){0};
  store_element(e, p->q->weights, in_scratch(e, p, keys), (Val){logits});
  e->mask = mask;
  return COPY(e->b, VALUES(quick_max(e->b, logits, greatest.at[0])));
}

static void find_maxima(QueryBlock *q, Span keys) {
  Emitter *e = q->k->e;
  Loop loop;
  Place p = {q, open_queries(q, &loop, (Values){0}), keys.begin};
  Values greatest = VALUES(splat(q, -INFINITY));
  greatest = emit_vectors(e, keys, q->lanes, greatest, store_logits, &p);
  store_element(e, q->shifts, INDICES(p.row), (Val){greatest_lane(e->b, greatest.at[0])});
  close_loop(e, &loop, (Values){0});
}

// A query that has seen only minus infinities keeps weights of zero.
static Values raise_maxima(Emitter *e, const Index *rows, Values carried, void *data) {
  QueryBlock *q = ((Place *)data)->q;
  Indices at = INDICES(rows);
  MlirValue past = load_element(e, q->maxima, at).value;
  MlirValue greatest = quick_max(e->b, load_element(e, q->shifts, at).value, past);
  MlirValue shift = where(e->b, greatest, EQ, -INFINITY, 0, greatest);
  store_element(e, q->maxima, at, (Val){greatest});
  store_element(e, q->shifts, at, (Val){shift});
  store_element(e, q->scales, at, (Val){nonpositive_exp(e->b, s_sub(e->b, past, shift))});
  return carried;
}

static Values store_weights(Emitter *e, const Index *keys, Values sum, void *data) {
  Place *p = data;
  Indices at = in_scratch(e, p, keys);
  MlirValue logits = load_element(e, p->q->weights, at).value;
  MlirValue shift = broadcast_to(e->b, p->factor, e->lanes);
  MlirValue weights = nonpositive_exp(e->b, s_sub(e->b, logits, shift));
  store_element(e, p->q->weights, at, (Val){weights});
  // One register after another, so that the order is the same whichever keys are skipped.
  sum = COPY(e->b, sum);
  for (int first = 0; first < e->lanes; first += p->q->lanes)
    sum.at[0] = s_add(e->b, sum.at[0], take_lanes(e->b, weights, first, p->q->lanes));
  return sum;
}

static Values add_to_sum(Emitter *e, const Index *lane, Values part, void *data) {
  Place *p = data;
  MlirValue past = load_element(e, p->q->sums, INDICES(p->row, lane)).value;
  MlirValue scale = load_element(e, p->q->scales, INDICES(p->row)).value;
  MlirValue sum = s_fma(e->b, past, broadcast_to(e->b, scale, e->lanes), part.at[0]);
  store_element(e, p->q->sums, INDICES(p->row, lane), (Val){sum});
  return part;
}

static Span in_whole_vectors(QueryBlock *q, const Index *count) {
  Emitter *e = q->k->e;
  count = ix_natural(e->a, ix_value(e->a, count));
  return whole_span(e, ix_scale(e->a, ix_ceil_div(e->a, count, q->lanes), q->lanes));
}

static void exponentiate(QueryBlock *q, Span keys) {
  Emitter *e = q->k->e;
  for_vectors((Place){q}, whole_span(e, q->maxima->sizes.at[0]), raise_maxima);
  Span columns = in_whole_vectors(q, ix_sub(e->a, keys.end, keys.begin));
  Loop loop;
  Place p = {q, open_queries(q, &loop, (Values){0})};
  p.factor = load_element(e, q->shifts, INDICES(p.row)).value;
  Values sum = VALUES(splat(q, 0));
  // Several registers at once hide the latency of the polynomial.
  int wide = q->lanes * q->k->target->registers / REGISTERS_PER_EXP;
  if (known_or(ix_static(q->scores.p.v.n), wide) >= wide)
    sum = emit_whole_vectors(e, &columns, wide, sum, store_weights, &p);
  sum = emit_vectors(e, columns, q->lanes, sum, store_weights, &p);
  emit_vectors(e, whole_span(e, q->sums->sizes.at[1]), q->lanes, sum, add_to_sum, &p);
  close_loop(e, &loop, (Values){0});
}

//===- A task ---------------------------------------------------------------------------------===//

static Values store_factor(Emitter *e, const Index *position, Values carried, void *data) {
  Place *p = data;
  store_element(e, p->buffer, INDICES(position), (Val){p->factor});
  return carried;
}

// Scratch memory comes in whole cache lines.
static void fill(QueryBlock *q, const Buffer *buffer, double value) {
  Emitter *e = q->k->e;
  Span all = in_whole_vectors(q, ix_product(e->a, buffer->sizes));
  Buffer *flat = buffer_of_elements(e, buffer->data, buffer->element, INDICES(all.end), -1);
  for_vectors((Place){q, .factor = splat(q, value), .buffer = flat}, all, store_factor);
}

static Values copy_features(Emitter *e, const Index *features, Values carried, void *data) {
  Place *p = data;
  MatmulView *v = &p->q->scores.p.v;
  v->loops.at[v->c.k.at[0]] = features;
  store_element(e, p->q->queries, INDICES(p->row, features), (Val){matmul_operand(v, 0).value});
  return carried;
}

static void copy_queries(QueryBlock *q) {
  Emitter *e = q->k->e;
  Loop loop;
  Place p = {q, open_queries(q, &loop, (Values){0})};
  for_vectors(p, whole_span(e, q->scores.p.v.k), copy_features);
  close_loop(e, &loop, (Values){0});
}

static Values store_results(Emitter *e, const Index *features, Values carried, void *data) {
  Place *p = data;
  PackedMatmul *output = &p->q->output.p;
  output->v.loops.at[output->v.c.n] = features;
  MlirValue total = load_element(e, p->q->totals, INDICES(p->row, features)).value;
  total = broadcast_to(e->b, total, e->lanes);
  store_epilogue(output, s_mul(e->b, total, broadcast_to(e->b, p->factor, e->lanes)));
  return carried;
}

static void normalize(QueryBlock *q) {
  Emitter *e = q->k->e;
  Builder *b = e->b;
  Loop loop;
  Place p = {q, open_queries(q, &loop, (Values){0})};
  const Index *lane = ix_lane(e->a, q->lanes);
  e->lanes = q->lanes;
  MlirValue sum = reduce_lanes(b, "add", load_element(e, q->sums, INDICES(p.row, lane)).value);
  e->lanes = 1;
  if (q->softmax.masked_rows_give_zero)
    sum = where(b, sum, EQ, 0, 1, sum);
  MlirValue has_keys = ix_less(e->a, ix_constant(e->a, 0), q->scores.p.v.n);
  sum = s_select(b, has_keys, sum, like(b, sum, 1)); // a sum of no values is zero
  p.factor = s_div(b, like(b, sum, 1), sum);
  for_vectors(p, whole_span(e, q->output.p.v.n), store_results);
  close_loop(e, &loop, (Values){0});
}

// The steps of keys that a causal mask leaves to the block, or else all of them.
static Span possible_steps(QueryBlock *q) {
  Emitter *e = q->k->e;
  Algebra *a = e->a;
  Span keys = whole_span(e, q->scores.p.v.n);
  Indices sizes = extents_of(e, q->softmax.input);
  if (q->softmax.is_causal && sizes.count >= 2) {
    // Several heads may share the rows of one matrix.
    const Index *query = ix_mod(a, q->rows.begin, sizes.at[sizes.count - 2]);
    const Index *end = ix_add(a, query, ix_sub(a, q->rows.end, q->rows.begin));
    int panel = q->scores.p.u.panel_width; // unlike a step, it does not depend on the tile
    keys.end = ix_min(a, ix_scale(a, ix_ceil_div(a, end, panel), panel), keys.end);
  }
  return blocks_touching(e, keys, q->key_step);
}

static void pass_keys(QueryBlock *q, Skipping *skipping) {
  Emitter *e = q->k->e;
  Algebra *a = e->a;
  fill(q, q->maxima, -INFINITY);
  fill(q, q->sums, 0);
  fill(q, q->totals, 0);
  Span all = possible_steps(q);
  int block_steps = q->k->config.nc / q->key_step;
  Loop blocks = open_loop(e, blocks_touching(e, all, block_steps), (Values){0});
  Span steps = block_within(e, all, blocks.counter, block_steps);
  if (skipping)
    steps = trim_hidden_steps(skipping, steps);
  Control has_keys = begin_if(e->b, ix_less(a, steps.begin, steps.end), (Types){0});
  const Index *count = q->scores.p.v.n;
  Span keys = {ix_scale(a, steps.begin, q->key_step), ix_scale(a, steps.end, q->key_step), count};
  if (ix_static(ix_mod(a, count, ix_constant(a, q->key_step))) != 0)
    keys.end = ix_min(a, keys.end, count);
  score_keys(q, steps);
  find_maxima(q, keys);
  exponentiate(q, keys);
  weigh_values(q, keys);
  end_control(e->b, &has_keys, (Values){0});
  close_loop(e, &blocks, (Values){0});
}

static Buffer *floats(QueryBlock *q, Ints shape) {
  Emitter *e = q->k->e;
  Indices sizes = {0};
  for (int i = 0; i < shape.count; i++)
    PUSH(e->b, sizes, ix_constant(e->a, shape.at[i]));
  return scratch_buffer(q->k, q->softmax.input, sizes);
}

static void take_scratch(QueryBlock *q) {
  const Config *config = &q->k->config;
  RegisterTile pv = config->pv_tile;
  int64_t rows =
      clamp(round_up(config->mc, config->tile.mr), round_up(config->mc, pv.mr), INT64_MAX);
  q->scores.lhs = q->queries = floats(q, INTS(rows, ix_static(q->scores.p.v.k)));
  // An odd number of cache lines in each row spreads the rows over the cache's sets.
  int64_t line = CACHE_LINE / sizeof(float);
  q->output.lhs = q->weights = floats(q, INTS(rows, (ceil_div(config->nc, line) | 1) * line));
  q->maxima = floats(q, INTS(round_up(rows, q->lanes)));
  q->shifts = floats(q, INTS(round_up(rows, q->lanes)));
  q->scales = floats(q, INTS(round_up(rows, q->lanes)));
  q->sums = floats(q, INTS(config->mc, q->lanes));
  q->totals = floats(q, INTS(rows, round_up(ix_static(q->output.p.v.n), pv.nr)));
  q->output.p.u.accs = floats(q, INTS(pv.mr, pv.nr));
  // What the rows that pad a tile compute is dropped, but stray subnormals would be slow.
  fill(q, q->queries, 0);
  fill(q, q->shifts, 0);
}

void emit_online_attention(KernelCode *k) {
  Emitter *e = k->e;
  Algebra *a = e->a;
  const Config *config = &k->config;
  Ops matmuls = contractions_in(e->b, k->ops);
  QueryBlock q = {k, match_plain_attention(e->b, k->ops)};
  if (!q.softmax.input.ptr)
    fail(e->b, "'nc' is for attention that has a plain softmax between its matmuls");
  q.scores = read_block_matmul(k, matmuls.at[0], config->tile);
  q.output = read_block_matmul(k, matmuls.at[1], config->pv_tile);
  q.output.p.u.k = INDICES(ix_constant(a, config->nc));
  const Microkernel *u = &q.scores.p.u;
  q.lanes = u->lanes;
  q.key_step = u->tile.nr % u->panel_width ? u->lanes : u->panel_width;
  if (config->nc % q.key_step)
    fail(e->b, "'nc' must be a multiple of %d", q.key_step);
  take_scratch(&q);
  MatmulView *v = &q.scores.p.v;
  int64_t keys = known_or(ix_static(v->n), TYPICAL_KEYS);
  bool skips = !q.softmax.is_causal && keys >= MIN_KEYS_TO_SKIP && q.key_step <= MIN_KEYS_TO_SKIP &&
               has_monotonic_mask(e->b, k->ops, q.softmax.input);
  Skipping skipping = skips ? prepare_skipping(&q) : (Skipping){0};

  // Causal blocks decide which values are read, and so whether a NaN among them is seen.
  int step = q.softmax.is_causal || config->mc % config->tile.mr ? config->mc : config->tile.mr;
  const Index *steps = ix_mul(a, v->batch, ix_ceil_div(a, v->m, step));
  const Index *queries =
      ix_scale(a, block_for_threads(k, (ThreadBlock){steps, config->mc / step, 2}), step);
  Indices grid = INDICES(v->batch, ix_div_up(a, v->m, queries));
  Loop tasks = open_tasks(k, ix_product(a, grid));
  Indices task = ix_split(a, tasks.counter, grid);
  q.batch = task.at[0];
  q.rows = block_span_of(e, v->m, task.at[1], queries);
  set_loops(v, v->c.batch, q.batch);
  set_loops(&q.output.p.v, q.output.p.v.c.batch, q.batch);
  copy_queries(&q);
  if (skips)
    begin_attempt(&skipping);
  pass_keys(&q, skips ? &skipping : NULL);
  if (skips)
    end_attempt(&skipping);
  normalize(&q);
  close_tasks(k, &tasks);
  // The cost model cannot see through the spans of keys.
  int64_t features = ix_static(v->k) + ix_static(q.output.p.v.n);
  k->task_body = (MlirBlock){0};
  k->task_cycles = (double)config->mc * (double)keys * (double)features / (2 * e->vector_lanes);
}
