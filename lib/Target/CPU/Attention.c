// The loops of fused attention over a KV cache, or with any row reduction in the place of a
// softmax. The rest is OnlineAttention.c's. A task takes a block of MC queries through all three
// phases, and the scores and the probabilities exist only for those rows, in scratch memory.
//
// A few queries with many keys, as in decoding, would leave threads idle. Each phase is then a
// launch of its own, in which SPLIT_K tasks share a block: its keys, then its rows, and then the
// columns of its values. No sum is cut, so the results are the same either way.
#include "Dialect/Tallow/Attributes.h"
#include "Target/CPU/Matmul.h"

enum { MAX_BLOCKS_TO_SPLIT = 16, MIN_KEYS_TO_SPLIT = 256, PHASES = 3 };
// The cost model cannot tell how many keys a query sees.
static const double MIN_TASK_CYCLES = 5000;

typedef struct {
  KernelCode *k;
  const Index *all_rows, *keys; // of the whole batch
  RowBlock block;
  const Index *first_row; // of the block, among all rows
  MlirValue is_split;     // null if it never is
} Attention;

// A buffer that is indexed like the whole tensor. Unless the kernel is split, it has memory only
// for the block's rows.
static Buffer *row_window(Attention *t, MlirValue tensor) {
  KernelCode *k = t->k;
  Emitter *e = k->e;
  const Buffer *own = scratch_buffer(k, tensor, INDICES(ix_constant(e->a, k->config.mc), t->keys));
  const Index *row_bytes = ix_scale(e->a, t->keys, stored_bytes(e, own));
  const Index *skipped = ix_scale(e->a, ix_mul(e->a, t->first_row, row_bytes), -1);
  MlirValue data = offset_pointer(e->b, own->data, ix_value(e->a, skipped));
  if (t->is_split.ptr)
    data =
        s_select(e->b, t->is_split, lasting_memory(k, ix_mul(e->a, t->all_rows, row_bytes)), data);
  Buffer *window = new_buffer(e, data, tensor, extents_of(e, tensor), -1);
  window->is_promoted = own->is_promoted;
  return window;
}

//===- The keys that a block sees -------------------------------------------------------------===//

static Span in_whole_blocks(Attention *t, const Index *first, const Index *end) {
  Algebra *a = t->k->e->a;
  int64_t step = (int64_t)ROW_END_VECTORS * t->k->e->vector_lanes;
  end = ix_min(a, ix_scale(a, ix_ceil_div(a, end, step), step), t->keys);
  if (ix_static(first) != 0)
    first = ix_scale(a, ix_div(a, ix_min(a, first, end), ix_constant(a, step)), step);
  return (Span){first, end, t->keys};
}

static Span causal_keys(Attention *t, MlirOperation softmax) {
  Emitter *e = t->k->e;
  Indices sizes = extents_of(e, result(softmax, 0));
  // Several heads may share the rows of one matrix.
  const Index *query = ix_mod(e->a, t->block.first_row, sizes.at[sizes.count - 2]);
  return in_whole_blocks(t, ix_constant(e->a, 0), ix_add(e->a, query, t->block.rows));
}

static MlirValue bound_of_row(Emitter *e, const Generic *g, int position, Indices loops) {
  Val bound = element_at(e, g->operands.at[position], operand_index(e, g, position, loops));
  return s_cast(e->b, "arith.extui", held_value(e, bound), int_type(e->b, 64));
}

static Span ranged_keys(Attention *t, MlirOperation op) {
  Emitter *e = t->k->e;
  Builder *b = e->b;
  Generic g = read_generic(b, op);
  Indices sizes = extents_of(e, result(op, 0));
  if (g.inputs < 3 || !sizes.count || sizes.at[sizes.count - 1] != t->keys ||
      bit_width(type_of(g.operands.at[1])) != 32 || bit_width(type_of(g.operands.at[2])) != 32)
    fail(b, "'%s' is for an op on the scores, whose next two inputs are i32", ATTR_KEY_RANGE);
  sizes.count--;
  MlirValue zero = s_i64(b, 0);
  Loop rows = open_loop(e, whole_span(e, t->block.rows), VALUES(ix_value(e->a, t->keys), zero));
  Indices at = {0};
  APPEND(b, at, ix_split(e->a, ix_add(e->a, t->first_row, rows.counter), sizes));
  PUSH(b, at, ix_constant(e->a, 0));
  Indices loops = loops_touching(e, &g, g.inputs, at);
  MlirValue first = s_min(b, rows.carried.at[0], bound_of_row(e, &g, 1, loops));
  MlirValue end = s_max(b, rows.carried.at[1], bound_of_row(e, &g, 2, loops));
  Values range = close_loop(e, &rows, VALUES(first, end));
  const Index *begin = ix_natural(e->a, range.at[0]);
  return in_whole_blocks(t, begin, ix_natural(e->a, range.at[1]));
}

// A null `end` stands for all of them.
static Span visible_keys(Attention *t) {
  for (int i = 0; i < t->k->ops.count && t->k->e->vector_lanes > 1; i++) {
    MlirOperation op = t->k->ops.at[i];
    if (get_attr(op, ATTR_KEY_RANGE).ptr)
      return ranged_keys(t, op);
    if (get_attr(op, ATTR_CAUSAL).ptr && get_attr(op, ATTR_PHASE_END).ptr &&
        rank_of(result(op, 0)) >= 2)
      return causal_keys(t, op);
  }
  return (Span){0};
}

//===- The phases -----------------------------------------------------------------------------===//

static void emit_softmax_rows(Attention *t, Span keys) {
  Emitter *e = t->k->e;
  Loop rows = open_loop(e, share_of(e, whole_span(e, t->block.rows), t->block.part), (Values){0});
  e->row_begin = keys.begin;
  e->row_end = keys.end;
  emit_row(t->k, ix_add(e->a, t->first_row, rows.counter));
  e->row_begin = e->row_end = NULL;
  close_loop(e, &rows, (Values){0});
}

static void emit_phase(Attention *t, int phase, bool is_last, Span keys) {
  KernelCode *k = t->k;
  Builder *b = k->e->b;
  Control runs = {0};
  struct Element *elements = k->e->elements;
  if (t->is_split.ptr) {
    MlirValue is_due = s_compare(b, EQ, launch_number(k), s_i64(b, phase));
    runs = begin_if(b, s_or(b, s_not(b, t->is_split), is_due), (Types){0});
  }
  t->block.n = is_last ? (Span){0} : keys;
  t->block.k = is_last ? keys : (Span){0};
  if (contractions_in(b, k->ops).count)
    emit_matmul_rows(k, is_last ? k->config.pv_tile : k->config.tile, t->block);
  else if (row_rank_of(definer(k->results.at[0])) >= 0)
    emit_softmax_rows(t, keys);
  else
    fail(b, "a phase of attention must be a matmul or a row reduction");
  if (runs.op.ptr)
    end_control(b, &runs, (Values){0});
  k->e->elements = elements;
}

static void emit_phases(Attention *t) {
  KernelCode *k = t->k;
  Emitter *e = k->e;
  Span keys = visible_keys(t);
  const KernelCode whole = *k;
  for (int phase = 0, begin = 0, end = 0; end < whole.ops.count; end++) {
    bool has_next = get_attr(whole.ops.at[end], ATTR_PHASE_END).ptr;
    if (!has_next && end + 1 < whole.ops.count)
      continue;
    if (phase == PHASES)
      fail(e->b, "attention has at most %d phases", PHASES);
    k->ops = (Ops){whole.ops.at + begin, end + 1 - begin};
    begin = end + 1;
    k->results = has_next ? results_of(e->b, whole.ops.at[end]) : whole.results;
    Buffer *window = has_next ? row_window(t, k->results.at[0]) : NULL;
    k->outputs = has_next ? (Buffers){&window, 1} : whole.outputs;
    emit_phase(t, phase++, !has_next, keys);
    if (has_next)
      map_put(e->b, &e->buffers, k->results.at[0].ptr, window);
  }
}

void emit_attention(KernelCode *k) {
  if (k->config.nc && k->e->vector_lanes > 1) {
    emit_online_attention(k);
    return;
  }
  Emitter *e = k->e;
  Algebra *a = e->a;
  MatmulView scores = view_as_matmul(e, contractions_in(e->b, k->ops).at[0]);
  Attention t = {k, ix_mul(a, scores.batch, scores.m), scores.n};
  const Index *one = ix_constant(a, 1);
  Indices grid = INDICES(scores.batch, ix_ceil_div(a, scores.m, k->config.mc), one);
  if (k->config.split_k > 1) {
    const Index *has_enough = ix_at_least(a, ix_product(a, grid), MAX_BLOCKS_TO_SPLIT + 1);
    const Index *splits =
        ix_mul(a, ix_sub(a, one, has_enough), ix_at_least(a, t.keys, MIN_KEYS_TO_SPLIT));
    grid.at[2] = ix_offset(a, ix_scale(a, splits, k->config.split_k - 1), 1);
    k->launches = ix_offset(a, ix_scale(a, splits, PHASES - 1), 1);
    t.is_split = s_compare(e->b, NE, ix_value(a, splits), s_i64(e->b, 0));
  }
  Loop tasks = open_tasks(k, ix_product(a, grid));
  const Index *block = ix_div(a, tasks.counter, grid.at[2]);
  Indices task = ix_split(a, block, (Indices){grid.at, 2});
  Span span = block_span(e, scores.m, task.at[1], k->config.mc);
  MlirValue count = ix_value(a, ix_sub(a, span.end, span.begin));
  t.block = (RowBlock){task.at[0], span.begin, ix_natural(a, count),
                       .part = {ix_mod(a, tasks.counter, grid.at[2]), grid.at[2]}};
  t.first_row = ix_add(a, ix_mul(a, t.block.batch, scores.m), t.block.first_row);
  emit_phases(&t);
  close_tasks(k, &tasks);
  if (t.is_split.ptr && k->task_cycles < MIN_TASK_CYCLES)
    k->task_cycles = MIN_TASK_CYCLES;
}
