// The loops of fused attention. A task takes a block of MC queries through all three phases, and
// the scores and the probabilities exist only for those rows, in scratch memory.
#include "Dialect/Tallow/Attributes.h"
#include "Target/CPU/Matmul.h"

// A buffer that is indexed like the whole tensor, but has memory only for some of its rows.
static Buffer *row_window(KernelCode *k, MlirValue tensor, const Index *first, int64_t height) {
  Emitter *e = k->e;
  Indices sizes = extents_of(e, tensor);
  const Index *length = sizes.at[sizes.count - 1];
  const Buffer *memory = scratch_buffer(k, tensor, INDICES(ix_constant(e->a, height), length));
  int64_t bytes = stored_bytes(e, memory);
  MlirValue offset = ix_value(e->a, ix_scale(e->a, ix_mul(e->a, first, length), -bytes));
  Buffer *window = new_buffer(e, offset_pointer(e->b, memory->data, offset), tensor, sizes, -1);
  window->is_promoted = memory->is_promoted;
  return window;
}

// Under a causal mask, the number of keys that some row of the block sees. Else null.
static const Index *visible_keys(KernelCode *k, RowBlock block) {
  Emitter *e = k->e;
  for (int i = 0; i < k->ops.count; i++) {
    MlirOperation op = k->ops.at[i];
    if (!get_attr(op, ATTR_CAUSAL).ptr || !get_attr(op, ATTR_PHASE_END).ptr ||
        rank_of(result(op, 0)) < 2)
      continue;
    Indices sizes = extents_of(e, result(op, 0));
    // Several heads may share the rows of one matrix.
    const Index *query = ix_mod(e->a, block.first_row, sizes.at[sizes.count - 2]);
    int64_t step = (int64_t)ROW_END_VECTORS * e->vector_lanes;
    const Index *end =
        ix_scale(e->a, ix_ceil_div(e->a, ix_add(e->a, query, block.rows), step), step);
    return e->vector_lanes > 1 ? ix_min(e->a, end, sizes.at[sizes.count - 1]) : NULL;
  }
  return NULL;
}

static void emit_softmax_rows(KernelCode *k, const Index *first, const Index *count,
                              const Index *keys) {
  Emitter *e = k->e;
  Loop rows = open_loop(e, whole_span(e, count), (Values){0});
  e->row_end = keys;
  emit_row(k, ix_add(e->a, first, rows.counter));
  e->row_end = NULL;
  close_loop(e, &rows, (Values){0});
}

void emit_attention(KernelCode *k) {
  Emitter *e = k->e;
  MatmulView scores = view_as_matmul(e, contractions_in(e->b, k->ops).at[0]);
  const Index *rows = scores.m;
  int64_t height = k->config.mc;
  Indices grid = INDICES(scores.batch, ix_ceil_div(e->a, rows, height));
  Loop tasks = open_tasks(k, ix_product(e->a, grid));
  Indices task = ix_split(e->a, tasks.counter, grid);
  Span span = block_span(e, rows, task.at[1], height);
  MlirValue count = ix_value(e->a, ix_sub(e->a, span.end, span.begin));
  RowBlock block = {task.at[0], span.begin, ix_natural(e->a, count)};
  const Index *first = ix_add(e->a, ix_mul(e->a, block.batch, rows), block.first_row);

  const Index *keys = visible_keys(k, block);
  const KernelCode whole = *k;
  for (int begin = 0, end = 0; end < whole.ops.count; end++) {
    bool has_next = get_attr(whole.ops.at[end], ATTR_PHASE_END).ptr;
    if (!has_next && end + 1 < whole.ops.count)
      continue;
    k->ops = (Ops){whole.ops.at + begin, end + 1 - begin};
    begin = end + 1;
    k->results = has_next ? results_of(e->b, whole.ops.at[end]) : whole.results;
    Buffer *window = has_next ? row_window(k, k->results.at[0], first, height) : NULL;
    k->outputs = has_next ? (Buffers){&window, 1} : whole.outputs;
    block.n_end = has_next ? keys : NULL;
    block.k_end = has_next ? NULL : keys;
    if (contractions_in(e->b, k->ops).count)
      emit_matmul_rows(k, has_next ? k->config.tile : k->config.pv_tile, block);
    else if (row_rank_of(definer(k->results.at[0])) >= 0)
      emit_softmax_rows(k, first, block.rows, keys);
    else
      fail(e->b, "a phase of attention must be a matmul or a row reduction");
    if (has_next)
      map_put(e->b, &e->buffers, k->results.at[0].ptr, window);
  }
  close_tasks(k, &tasks);
}
