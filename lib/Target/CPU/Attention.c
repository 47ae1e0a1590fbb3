// The loops of a chain such as attention. A task takes a block of rows through every part, and the
// tensors between the parts exist only for those rows, in scratch memory.
#include "Dialect/Tallow/Attributes.h"
#include "Target/CPU/Kernel.h"

// Enough tiles to pay for reading the rhs operands again, and few enough to stay in the cache.
enum { MIN_BLOCK_ROWS = 16, BLOCK_ROWS = 24, MAX_BLOCK_ROWS = 36 };

// Blocks of equal height, if there are such, need no tiles of other heights.
static int64_t block_height(const Index *rows) {
  int64_t count = ix_static(rows);
  if (count > 0 && count <= MAX_BLOCK_ROWS)
    return count;
  for (int64_t height = MAX_BLOCK_ROWS; count > 0 && height >= MIN_BLOCK_ROWS; height--)
    if (count % height == 0)
      return height;
  return BLOCK_ROWS;
}

// A buffer that is indexed like the whole tensor, but has memory only for some of its rows.
static Buffer *row_window(KernelCode *k, MlirValue tensor, const Index *first, int64_t height) {
  Emitter *e = k->e;
  Indices sizes = extents_of(e, tensor);
  const Index *length = sizes.at[sizes.count - 1];
  const Buffer *memory = scratch_buffer(k, tensor, INDICES(ix_constant(e->a, height), length));
  int64_t bytes = element_bytes(e->b, memory->element, memory->is_promoted);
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
    if (!get_attr(op, ATTR_CAUSAL).ptr || !get_attr(op, ATTR_PART).ptr ||
        rank_of(result(op, 0)) < 2)
      continue;
    Indices sizes = extents_of(e, result(op, 0));
    // Several heads may share the rows of one matrix.
    const Index *query = ix_mod(e->a, block.first_row, sizes.at[sizes.count - 2]);
    int64_t step = (int64_t)ROW_END_VECTORS * e->vector_lanes;
    const Index *end =
        ix_scale(e->a, ix_ceil_div(e->a, ix_add(e->a, query, block.rows), step), step);
    MlirValue keys = ix_value(e->a, sizes.at[sizes.count - 1]);
    return e->vector_lanes > 1 ? ix_natural(e->a, s_min(e->b, ix_value(e->a, end), keys)) : NULL;
  }
  return NULL;
}

static void emit_rows(KernelCode *k, int row_rank, const Index *first, const Index *count,
                      const Index *keys) {
  Emitter *e = k->e;
  Loop rows = open_loop(e, whole_span(e, count), (Values){0});
  e->row_end = keys;
  emit_row(k, row_rank, ix_add(e->a, first, rows.counter));
  e->row_end = NULL;
  close_loop(e, &rows, (Values){0});
}

void emit_chain(KernelCode *k) {
  Emitter *e = k->e;
  Indices shape = product_shape(k);
  const Index *rows = shape.at[1];
  int64_t height = block_height(rows);
  Indices grid = INDICES(shape.at[0], ix_ceil_div(e->a, rows, height));
  Loop tasks = open_tasks(k, ix_product(e->a, grid));
  Indices task = ix_split(e->a, tasks.counter, grid);
  Span span = block_span(e, rows, task.at[1], height);
  MlirValue count = ix_value(e->a, ix_sub(e->a, span.end, span.begin));
  RowBlock block = {task.at[0], span.begin, ix_natural(e->a, count)};
  const Index *first = ix_add(e->a, ix_mul(e->a, block.matrix, rows), block.first_row);

  const Index *keys = visible_keys(k, block);
  const KernelCode whole = *k;
  for (int begin = 0, end = 0; end < whole.ops.count; end++) {
    MlirAttribute part = get_attr(whole.ops.at[end], ATTR_PART);
    if (!part.ptr && end + 1 < whole.ops.count)
      continue;
    k->ops = (Ops){whole.ops.at + begin, end + 1 - begin};
    begin = end + 1;
    k->results = part.ptr ? results_of(e->b, whole.ops.at[end]) : whole.results;
    Buffer *window = part.ptr ? row_window(k, k->results.at[0], first, height) : NULL;
    k->outputs = part.ptr ? (Buffers){&window, 1} : whole.outputs;
    block.column_end = part.ptr ? keys : NULL;
    block.depth_end = part.ptr ? NULL : keys;
    if (find_contraction(k->ops).ptr)
      emit_product_rows(k, block);
    else
      emit_rows(k, (int)attr_int(part), first, block.rows, keys);
    if (part.ptr)
      map_put(e->b, &e->buffers, k->results.at[0].ptr, window);
  }
  close_tasks(k, &tasks);
}
