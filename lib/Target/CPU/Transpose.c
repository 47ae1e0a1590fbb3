// The loops of a kernel whose inputs lie along other dimensions than its result. A task computes a
// block in the inputs' order, transposes it in registers, and stores it in the result's order.
#include "Support/Integers.h"
#include "Target/CPU/Kernel.h"
#include "Target/CPU/Microkernel.h"

enum { MAX_OPS = 200 }; // each try emits the kernel's ops again, and more would hide the gathers

typedef struct {
  KernelCode *k;
  Ints outer;
  Ints across, along; // dimensions that are merged, and then run through the inputs or the result
  Indices at;
  const Index *first_across, *first_along; // of the block
  const Index *line;                       // in the block
  Buffer *computed, *transposed;
} Transposer;

static const Index *extent_of(const KernelCode *k, Ints dims) {
  return merged_extent(k->e, k->outputs.at[0]->sizes, dims);
}

static void place(Transposer *t, Ints dims, const Index *position) {
  delinearize(t->k->e, position, t->k->outputs.at[0]->sizes, dims, t->at);
}

// A block has too many short runs for the hardware to follow, so it fetches the next one's.
static void prefetch_behind(Emitter *e, const Buffer *buffer, const Index *offset,
                            const Index *length) {
  prefetch_elements(e, buffer, offset, e->lanes, (int)ix_static(length) * stored_bytes(e, buffer));
}

static void prefetch_next_block(Emitter *e, const Buffer *buffer, const Index *offset, void *data) {
  prefetch_behind(e, buffer, offset, ((const Transposer *)data)->computed->sizes.at[1]);
}

static Values compute_vector(Emitter *e, const Index *position, Values carried, void *data) {
  Transposer *t = data;
  place(t, t->across, position);
  e->on_vector_load = prefetch_next_block;
  e->on_load_data = t;
  Val val = element_at(e, t->k->results.at[0], t->at);
  e->on_vector_load = NULL;
  store_element(e, t->computed, INDICES(t->line, ix_sub(e->a, position, t->first_across)), val);
  return carried;
}

static Values store_vector(Emitter *e, const Index *position, Values carried, void *data) {
  Transposer *t = data;
  place(t, t->along, position);
  Indices in_block = INDICES(t->line, ix_sub(e->a, position, t->first_along));
  const Buffer *output = t->k->outputs.at[0];
  const Index *first = ix_first_lane(e->a, offset_in(e, output, t->at));
  Indices sizes = t->transposed->sizes;
  bool has_whole_lines = sizes.at[1] == extent_of(t->k, t->along);
  if (first)
    prefetch_behind(e, output, first, has_whole_lines ? ix_product(e->a, sizes) : sizes.at[1]);
  store_element(e, output, t->at, load_element(e, t->transposed, in_block));
  return carried;
}

// Runs `body` over the vectors of `span`, on each of `lines`, which lie along `dims`.
static void for_each_line(Transposer *t, Ints dims, Span lines, Span span, LaneBody *body) {
  Emitter *e = t->k->e;
  Loop loop = open_loop(e, lines, (Values){0});
  place(t, dims, loop.counter);
  t->line = ix_sub(e->a, loop.counter, lines.begin);
  emit_vectors(e, span, e->vector_lanes, (Values){0}, body, t);
  close_loop(e, &loop, (Values){0});
}

// Each round swaps the two off-diagonal quarters of every square whose side is twice `half`.
static void transpose_square(Builder *b, Values rows) {
  for (int half = 1; half < rows.count; half *= 2)
    for (int upper = 0; upper < rows.count; upper++) {
      if (upper & half)
        continue;
      Values pair = VALUES(rows.at[upper], rows.at[upper + half]);
      for (int side = 0; side <= half; side += half) {
        Ints lanes = {0};
        for (int lane = 0; lane < rows.count; lane++)
          PUSH(b, lanes, side + (lane & half ? rows.count + lane - half : lane));
        rows.at[upper + side] = shuffle_lanes(b, pair.at[0], pair.at[1], lanes);
      }
    }
}

// The same memory, as plain bits.
static Buffer as_bits(Builder *b, const Buffer *buffer) {
  Buffer bits = *buffer;
  if (bit_width(buffer->element) > 64)
    return bits;
  bits.element = buffer->is_promoted || same_type(buffer->element, f32_type(b))
                     ? f32_type(b)
                     : int_type(b, 8 * element_bytes(b, buffer->element, false));
  return bits;
}

void transpose_squares(Emitter *e, const Buffer *source, const Buffer *target, Indices sizes,
                       int lanes) {
  Buffer from = as_bits(e->b, source);
  Buffer to = as_bits(e->b, target);
  Loop loops[2];
  const Index *corner[2];
  for (int i = 0; i < 2; i++) {
    const Index *squares = ix_ceil_div(e->a, ix_natural(e->a, ix_value(e->a, sizes.at[i])), lanes);
    loops[i] = open_loop(e, whole_span(e, squares), (Values){0});
    corner[i] = ix_scale(e->a, loops[i].counter, lanes);
  }
  const Index *lane = lanes > 1 ? ix_lane(e->a, lanes) : ix_constant(e->a, 0);
  Values rows = {0};
  e->lanes = lanes;
  for (int i = 0; i < lanes; i++) {
    Indices at = INDICES(ix_offset(e->a, corner[0], i), ix_add(e->a, corner[1], lane));
    PUSH(e->b, rows, load_element(e, &from, at).value);
  }
  transpose_square(e->b, rows);
  for (int i = 0; i < lanes; i++) {
    Indices at = INDICES(ix_offset(e->a, corner[1], i), ix_add(e->a, corner[0], lane));
    store_element(e, &to, at, (Val){rows.at[i]});
  }
  e->lanes = 1;
  close_loop(e, &loops[1], (Values){0});
  close_loop(e, &loops[0], (Values){0});
}

static int64_t block_side(const Emitter *e, const Index *extent, int64_t most) {
  int64_t vectors = ix_static(ix_ceil_div(e->a, extent, e->vector_lanes));
  return vectors > 0 && vectors * e->vector_lanes < most ? vectors * e->vector_lanes : most;
}

static Buffer *block_buffer(KernelCode *k, int64_t lines, int64_t length) {
  Algebra *a = k->e->a;
  Indices sizes = INDICES(ix_constant(a, lines), ix_constant(a, length));
  Buffer *buffer = scratch_buffer(k, k->results.at[0], sizes);
  buffer->is_promoted = k->outputs.at[0]->is_promoted;
  return buffer;
}

static void emit_blocks(Transposer *t) {
  KernelCode *k = t->k;
  Emitter *e = k->e;
  const Index *along = extent_of(k, t->along);
  const Index *across = extent_of(k, t->across);
  // Long runs of the result matter more than those of the inputs, since a store's miss costs more.
  int64_t side = k->config.transpose_block;
  int64_t line = TALLOW_ALIGNMENT / stored_bytes(e, k->outputs.at[0]);
  int64_t width = block_side(e, along, 2 * side);
  int64_t height = side * side / width; // so a narrow block is taller
  height = block_side(e, across, round_up(height > line ? height : line, e->vector_lanes));
  t->computed = block_buffer(k, width, height);
  t->transposed = block_buffer(k, height, width);
  Indices grid = INDICES(extent_of(k, t->outer), ix_ceil_div(e->a, across, height),
                         ix_ceil_div(e->a, along, width));
  Loop tasks = open_tasks(k, ix_product(e->a, grid));
  Indices task = ix_split_for_good(e->a, tasks.counter, grid);
  place(t, t->outer, task.at[0]);
  Span columns = block_span(e, along, task.at[2], width);
  Span rows = block_span(e, across, task.at[1], height);
  t->first_along = columns.begin;
  t->first_across = rows.begin;
  for_each_line(t, t->along, columns, rows, compute_vector);
  Indices sizes =
      INDICES(ix_sub(e->a, columns.end, columns.begin), ix_sub(e->a, rows.end, rows.begin));
  // A square has a register for each row. No integer holds a complex128, which moves alone.
  int bytes = stored_bytes(e, t->computed);
  int lanes = bytes > 8 ? 1 : bytes == 8 ? (e->vector_lanes + 1) / 2 : e->vector_lanes;
  transpose_squares(e, t->computed, t->transposed, sizes, lanes);
  for_each_line(t, t->across, rows, columns, store_vector);
  close_tasks(k, &tasks);
}

//===- Choosing the dimensions ----------------------------------------------------------------===//

static Values try_vector(Emitter *e, const Index *position, Values carried, void *data) {
  Transposer *t = data;
  place(t, t->across, position);
  element_at(e, t->k->results.at[0], t->at);
  return carried;
}

static void try_line(Emitter *e, Schedule schedule, void *data) {
  Transposer *t = data;
  Loop outer = open_loop(e, whole_span(e, extent_of(t->k, t->outer)), (Values){0});
  place(t, t->outer, outer.counter);
  Loop line = open_loop(e, whole_span(e, extent_of(t->k, t->along)), (Values){0});
  place(t, t->along, line.counter);
  Span span = whole_span(e, extent_of(t->k, t->across));
  emit_whole_vectors(e, &span, schedule.lanes, (Values){0}, try_vector, t);
  close_loop(e, &line, (Values){0});
  close_loop(e, &outer, (Values){0});
}

static bool fills_vectors(const KernelCode *k, Ints dims) {
  int64_t extent = ix_static(extent_of(k, dims));
  return extent == DYNAMIC || extent >= k->e->vector_lanes;
}

// `across` and `along` are positions in `dims`.
static bool try_transposing(KernelCode *k, Indices at, Ints dims, Ints across, int along) {
  Builder *b = k->e->b;
  Transposer t = {k, .along = {dims.at + along, dims.count - along}, .at = at};
  bool *is_across = NEW(b, bool, dims.count);
  for (int i = 0; i < across.count; i++) {
    if (across.at[i] < 0)
      return false;
    PUSH(b, t.across, dims.at[across.at[i]]);
    is_across[across.at[i]] = true;
  }
  for (int i = 0; i < along; i++)
    if (!is_across[i])
      PUSH(b, t.outer, dims.at[i]);
  Schedule schedule = {1, k->e->vector_lanes};
  if (!fills_vectors(k, t.across) || !fills_vectors(k, t.along) ||
      try_schedule(k->e, schedule, try_line, &t).gathers)
    return false;
  emit_blocks(&t);
  return true;
}

bool emit_transposition(KernelCode *k, Indices at, Ints dims) {
  if (ops_under(k->e->b, k->source).count > MAX_OPS)
    return false;
  const int merged[] = {2, 1, 3}; // the last is for a filter's channels and its window
  for (int choice = 0; choice < COUNT(merged); choice++) {
    int along = dims.count - merged[choice];
    // The last is a filter that is packed with its channels after its window.
    for (int i = along - 1; i >= 0; i--)
      if (try_transposing(k, at, dims, INTS(i - 1, i), along) ||
          try_transposing(k, at, dims, INTS(i), along) ||
          (i == along - 1 && try_transposing(k, at, dims, INTS(i, i - 2, i - 1), along)))
        return true;
  }
  return false;
}
