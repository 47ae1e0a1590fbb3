// The loops of a matrix product or a convolution.
//
// A task takes one panel of the packed right operand past a block of the left operand's rows. Each
// tile of rows keeps its totals in registers over the whole depth, and then hands them to the ops
// that were fused behind the product.
#include "Target/Codegen/Contraction.h"
#include "Target/LLVMCPU/Kernel.h"
#include "Transforms/Hints.h"

enum {
  UNROLL = 4,
  RUN_TERMS = 256,
  MAX_RUN_TERMS = 400,
  CACHE_LINE = 64,
  STREAM_DISTANCE = 1024,
  // A block of rows should stay in the second-level cache, but each block reads every panel anew.
  BLOCK_BYTES = 256 * 1024,
  MIN_BLOCK_TILES = 22,
  MAX_BLOCK_TILES = 44,
};

typedef struct {
  KernelCode *k;
  Generic g;
  Contraction c;
  Indices extents, loops; // of the generic
  int tile_rows, tile_columns, lanes;
  MlirType total_type;
  const Index *matrices, *depth, *panels;
  const Index *first_row, *rows; // of the current matrix, or of a block of it
  const Index *first_column;
  const Buffer *packed;
  Buffer *totals; // of the current tile
  // The next panel is prefetched bit by bit, while the tiles go past this one.
  MlirValue prefetch_step;
  const Index *row_in_tile;
} Tiler;

static Indices pick(Builder *b, Indices all, Ints positions) {
  Indices picked = {0};
  for (int i = 0; i < positions.count; i++)
    PUSH(b, picked, all.at[positions.at[i]]);
  return picked;
}

static void set_loops(Tiler *t, Ints loops, const Index *position) {
  Emitter *e = t->k->e;
  Indices coordinates = ix_split(e->a, position, pick(e->b, t->extents, loops));
  for (int i = 0; i < loops.count; i++)
    t->loops.at[loops.at[i]] = coordinates.at[i];
}

static Indices packed_place(Tiler *t, const Index *column) {
  Emitter *e = t->k->e;
  t->loops.at[t->c.column] = ix_add(e->a, t->first_column, column);
  return packed_index(e, definer(t->g.operands.at[1]), operand_index(e, &t->g, 1, t->loops));
}

static MlirValue as_total(Tiler *t, Val val) {
  bool is_narrower = !same_type(element_of(val.value), t->total_type);
  return is_narrower ? s_cast(t->k->e->b, "arith.extf", val.value, t->total_type) : val.value;
}

//===- One tile -------------------------------------------------------------------------------===//

// A lone tile reads its panel once, straight from memory, faster than the CPU's own prefetcher.
static void prefetch_stream(Tiler *t) {
  Emitter *e = t->k->e;
  int bytes = element_bytes(e->b, t->packed->element, t->packed->is_wide);
  const Index *row = offset_in(e, t->packed, packed_place(t, ix_constant(e->a, 0)));
  for (int line = 0; line < t->tile_columns * bytes; line += CACHE_LINE) {
    const Index *ahead = ix_offset(e->a, ix_scale(e->a, row, bytes), STREAM_DISTANCE + line);
    prefetch(e->b, offset_pointer(e->b, t->packed->data, ix_value(e->a, ahead)), 1);
  }
}

// One step along the depth. `state` holds the totals, row by row, and then the prefetch pointer.
static void multiply_step(Tiler *t, Indices rows, const Index *lane, Values state) {
  Emitter *e = t->k->e;
  int vectors = t->tile_columns / t->lanes;
  Values right = {0};
  e->lanes = t->lanes;
  for (int j = 0; j < vectors; j++) {
    Indices at = packed_place(t, ix_offset(e->a, lane, (int64_t)j * t->lanes));
    PUSH(e->b, right, as_total(t, load_element(e, t->packed, at)));
  }
  e->lanes = 1;
  if (!t->prefetch_step.ptr)
    prefetch_stream(t);
  for (int i = 0; i < rows.count; i++) {
    set_loops(t, t->c.rows, ix_add(e->a, t->first_row, rows.at[i]));
    Val left = element_at(e, t->g.operands.at[0], operand_index(e, &t->g, 0, t->loops));
    MlirValue factor = broadcast_to(e->b, as_total(t, left), t->lanes);
    for (int j = 0; j < vectors; j++)
      state.at[i * vectors + j] = s_fma(e->b, factor, right.at[j], state.at[i * vectors + j]);
  }
}

static Values innermost_loop(Tiler *t, Indices rows, const Index *lane, Span span, int unroll,
                             Values state) {
  Emitter *e = t->k->e;
  if (span.begin == span.end)
    return state;
  Loop loop = open_loop(e, span, state);
  state = (Values){0};
  APPEND(e->b, state, loop.carried);
  for (int step = 0; step < unroll; step++) {
    t->loops.at[t->c.depth.at[t->c.depth.count - 1]] =
        ix_offset(e->a, ix_scale(e->a, loop.counter, unroll), step);
    multiply_step(t, rows, lane, state);
  }
  if (unroll == UNROLL && t->prefetch_step.ptr) {
    MlirValue *ahead = &state.at[state.count - 1];
    prefetch(e->b, *ahead, 2);
    *ahead = offset_pointer(e->b, *ahead, t->prefetch_step);
  }
  return close_loop(e, &loop, state);
}

// Stores the registers' totals, or adds them to those that are stored.
static void store_totals(Tiler *t, const Index *lane, Values state, bool adds) {
  Emitter *e = t->k->e;
  int vectors = t->tile_columns / t->lanes;
  e->lanes = t->lanes;
  for (int i = 0; i < state.count - 1; i++) {
    Indices at = INDICES(ix_constant(e->a, i / vectors),
                         ix_offset(e->a, lane, (int64_t)(i % vectors) * t->lanes));
    MlirValue total = state.at[i];
    if (adds)
      total = s_add(e->b, load_element(e, t->totals, at).value, total);
    store_element(e, t->totals, at, (Val){total});
  }
  e->lanes = 1;
}

static Values zero_state(Tiler *t, int rows, MlirValue ahead) {
  Builder *b = t->k->e->b;
  MlirValue zero = s_float(b, vector_type(t->lanes, t->total_type), 0);
  Values state = {0};
  for (int i = 0; i < rows * t->tile_columns / t->lanes; i++)
    PUSH(b, state, zero);
  PUSH(b, state, ahead);
  return state;
}

// The depth loops from `level` inward, with the innermost over `span`.
static Values sum_in_registers(Tiler *t, Indices rows, const Index *lane, int level, Span span,
                               Values state) {
  Emitter *e = t->k->e;
  if (level < t->c.depth.count - 1) {
    Loop loop = open_loop(e, whole_span(e, t->extents.at[t->c.depth.at[level]]), state);
    t->loops.at[t->c.depth.at[level]] = loop.counter;
    return close_loop(e, &loop, sum_in_registers(t, rows, lane, level + 1, span, loop.carried));
  }
  int64_t length = ix_static(span.extent);
  int unroll = length > 0 && length < UNROLL ? (int)length : UNROLL;
  const Index *step = ix_constant(e->a, unroll);
  Span rounds = {ix_div(e->a, span.begin, step), ix_div(e->a, span.end, step),
                 ix_div(e->a, span.extent, step)};
  state = innermost_loop(t, rows, lane, rounds, unroll, state);
  if (length != DYNAMIC && length % unroll == 0)
    return state;
  span.begin = ix_scale(e->a, rounds.end, unroll);
  return innermost_loop(t, rows, lane, span, 1, state);
}

static bool is_one_run(Tiler *t, int level) {
  Emitter *e = t->k->e;
  Ints inner = {t->c.depth.at + level, t->c.depth.count - level};
  int64_t terms = ix_static(ix_product(e->a, pick(e->b, t->extents, inner)));
  return terms != DYNAMIC && terms <= MAX_RUN_TERMS;
}

// Rounding errors grow with the length of a sum, so a deep product is summed in runs. Each starts
// from zero in the registers, and is then added to the stored totals.
static MlirValue sum_in_runs(Tiler *t, Indices rows, const Index *lane, int level,
                             MlirValue ahead) {
  Emitter *e = t->k->e;
  int last = t->c.depth.count - 1;
  const Index *length = t->extents.at[t->c.depth.at[last]];
  bool fits = is_one_run(t, level);
  const Index *count = fits           ? ix_constant(e->a, 1)
                       : level < last ? t->extents.at[t->c.depth.at[level]]
                                      : ix_ceil_div(e->a, length, RUN_TERMS);
  Loop loop = open_loop(e, whole_span(e, count), VALUES(ahead));
  ahead = loop.carried.at[0];
  if (!fits && level < last) {
    t->loops.at[t->c.depth.at[level]] = loop.counter;
    ahead = sum_in_runs(t, rows, lane, level + 1, ahead);
  } else {
    Span span = fits ? whole_span(e, length) : block_span(e, length, loop.counter, RUN_TERMS);
    Values state = sum_in_registers(t, rows, lane, level, span, zero_state(t, rows.count, ahead));
    store_totals(t, lane, state, !is_one_run(t, 0));
    ahead = state.at[state.count - 1];
  }
  return close_loop(e, &loop, VALUES(ahead)).at[0];
}

// Leaves the totals of these rows in `t->totals`, and returns how far the prefetching got.
static MlirValue multiply_tile(Tiler *t, Indices rows, MlirValue ahead) {
  const Index *lane = ix_lane(t->k->e->a, t->lanes);
  if (!is_one_run(t, 0))
    store_totals(t, lane, zero_state(t, rows.count, ahead), false);
  return sum_in_runs(t, rows, lane, 0, ahead);
}

// Runs the least of `heights`, which ascend, that has room for `count` rows. Rows that it has
// to spare repeat the last one.
static MlirValue multiply_rows(Tiler *t, Ints heights, const Index *first, const Index *count,
                               MlirValue ahead) {
  Emitter *e = t->k->e;
  Builder *b = e->b;
  if (heights.count > 1) {
    MlirValue fits = ix_less(e->a, count, ix_constant(e->a, heights.at[0] + 1));
    Control branch = begin_if(b, fits, TYPES(type_of(ahead)));
    begin_else(b, &branch, VALUES(multiply_rows(t, (Ints){heights.at, 1}, first, count, ahead)));
    Ints taller = {heights.at + 1, heights.count - 1};
    return end_control(b, &branch, VALUES(multiply_rows(t, taller, first, count, ahead))).at[0];
  }
  Indices rows = {0};
  for (int i = 0; i < heights.at[0]; i++) {
    const Index *row = ix_offset(e->a, first, i);
    if (i > 0 && ix_static(t->rows) == DYNAMIC) {
      MlirValue last = ix_value(e->a, ix_offset(e->a, t->rows, -1));
      row = ix_natural(e->a, s_min(b, ix_value(e->a, row), last));
    }
    PUSH(b, rows, row);
  }
  struct Element *elements = e->elements;
  ahead = multiply_tile(t, rows, ahead);
  e->elements = elements;
  return ahead;
}

//===- What follows the product ---------------------------------------------------------------===//

static Values finish_vector(Emitter *e, const Index *column, Values carried, void *data) {
  Tiler *t = data;
  t->loops.at[t->c.column] = column;
  Indices at = operand_index(e, &t->g, 2, t->loops);
  Indices in_tile = INDICES(t->row_in_tile, ix_sub(e->a, column, t->first_column));
  MlirValue total = broadcast_to(e->b, load_element(e, t->totals, in_tile).value, e->lanes);
  MlirValue initial = element_at(e, t->g.operands.at[2], at).value;
  total = s_add(e->b, broadcast_to(e->b, initial, e->lanes), total);
  remember_element(e, result(t->g.op, 0), NULL, (Val){total});
  at = follow_to_result(e, result(t->g.op, 0), at, t->k->results.at[0]);
  store_element(e, t->k->outputs.at[0], at, element_at(e, t->k->results.at[0], at));
  return carried;
}

static void finish_rows(Tiler *t, const Index *first, const Index *count, const Index *panel) {
  Emitter *e = t->k->e;
  Span columns = block_span(e, t->extents.at[t->c.column], panel, t->tile_columns);
  Loop loop = open_loop(e, whole_span(e, count), (Values){0});
  int lanes = e->vector_lanes > 1 ? t->lanes : 1;
  t->row_in_tile = loop.counter;
  set_loops(t, t->c.rows, ix_add(e->a, t->first_row, ix_add(e->a, first, loop.counter)));
  if (e->vector_lanes > 1 && t->tile_columns % (PAIRED_VECTOR * t->lanes) == 0 &&
      ix_static(ix_mod(e->a, columns.extent, ix_constant(e->a, PAIRED_VECTOR * t->lanes))) == 0)
    lanes *= PAIRED_VECTOR;
  emit_vectors(e, columns, lanes, (Values){0}, finish_vector, t);
  close_loop(e, &loop, (Values){0});
}

//===- Tasks ----------------------------------------------------------------------------------===//

// A static number of rows is shared evenly among the tiles, so that none is too low to keep the
// multiply-add units busy.
static MlirValue emit_tile(Tiler *t, const Index *tile, const Index *panel, MlirValue ahead) {
  Emitter *e = t->k->e;
  Builder *b = e->b;
  int64_t rows = ix_static(t->rows);
  Ints heights = {0};
  const Index *first = ix_scale(e->a, tile, t->tile_rows);
  const Index *count = NULL;
  if (rows == DYNAMIC) {
    PUSH(b, heights, 1);
    for (int third = 1; third <= 3; third++)
      if ((t->tile_rows * third + 2) / 3 > heights.at[heights.count - 1])
        PUSH(b, heights, (t->tile_rows * third + 2) / 3);
    MlirValue left = ix_value(e->a, ix_sub(e->a, t->rows, first));
    count = ix_natural(e->a, s_min(b, left, s_i64(b, t->tile_rows)));
  } else {
    int64_t tiles = (rows + t->tile_rows - 1) / t->tile_rows;
    PUSH(b, heights, tiles ? rows / tiles : 1);
    count = ix_constant(e->a, heights.at[0]);
    first = ix_mul(e->a, tile, count);
    if (tiles && rows % tiles) {
      PUSH(b, heights, heights.at[0] + 1);
      MlirValue taller_tiles = s_i64(b, rows % tiles);
      MlirValue number = ix_value(e->a, tile);
      MlirValue is_taller = s_compare(b, LT, number, taller_tiles);
      first = ix_add(e->a, first, ix_natural(e->a, s_min(b, number, taller_tiles)));
      count = ix_add(e->a, count,
                     ix_natural(e->a, s_cast(b, "arith.extui", is_taller, int_type(b, 64))));
    }
  }
  ahead = multiply_rows(t, heights, first, count, ahead);
  finish_rows(t, first, count, panel);
  return ahead;
}

static int64_t tiles_per_block(const Tiler *t, const Index *tiles) {
  int64_t depth = ix_static(t->depth) > 0 ? ix_static(t->depth) : 1;
  int64_t most = BLOCK_BYTES / (bit_width(t->total_type) / 8 * t->tile_rows) / depth;
  most = most < MIN_BLOCK_TILES ? MIN_BLOCK_TILES : most > MAX_BLOCK_TILES ? MAX_BLOCK_TILES : most;
  if (ix_static(tiles) <= 0)
    return most;
  int64_t blocks = (ix_static(tiles) + most - 1) / most;
  return (ix_static(tiles) + blocks - 1) / blocks;
}

// Returns the start of the next panel, and sets a step that reaches its end with the last tile.
static MlirValue plan_prefetch(Tiler *t, Span tiles) {
  Emitter *e = t->k->e;
  Builder *b = e->b;
  for (int i = 0; i < t->c.depth.count; i++)
    t->loops.at[t->c.depth.at[i]] = ix_constant(e->a, 0);
  int bytes = element_bytes(b, t->packed->element, t->packed->is_wide);
  const Index *next = offset_in(e, t->packed, packed_place(t, ix_constant(e->a, t->tile_columns)));
  const Index *count = ix_sub(e->a, tiles.end, tiles.begin);
  if (ix_static(count) != 1) {
    const Index *round = ix_constant(e->a, (int64_t)UNROLL * t->tile_columns * bytes);
    MlirValue step = ix_value(e->a, ix_offset(e->a, ix_div(e->a, round, count), 1));
    t->prefetch_step = s_min(b, step, s_i64(b, CACHE_LINE));
  }
  return offset_pointer(b, t->packed->data, ix_value(e->a, ix_scale(e->a, next, bytes)));
}

MlirOperation find_contraction(Ops ops) {
  for (int i = 0; i < ops.count; i++)
    if (get_attr(ops.at[i], HINT_TILE).ptr)
      return ops.at[i];
  return (MlirOperation){0};
}

static Tiler read_product(KernelCode *k) {
  Emitter *e = k->e;
  Builder *b = e->b;
  MlirOperation contraction = find_contraction(k->ops);
  Tiler t = {k, read_generic(b, contraction)};
  Ints tile = attr_ints(b, get_attr(contraction, HINT_TILE));
  t.total_type = element_of(result(contraction, 0));
  t.lanes = 8 * k->target->vector_bytes / bit_width(t.total_type);
  if (!match_contraction(b, &t.g, &t.c) || t.c.column < 0 || tile.count != 2 || tile.at[0] < 1 ||
      tile.at[1] < 1 || tile.at[1] % t.lanes ||
      !op_is(definer(t.g.operands.at[1]), "linalg.unpack"))
    fail(b, "'%s' is on an op that tallow-cpu-pack-operands has not packed", HINT_TILE);
  t.tile_rows = (int)tile.at[0];
  t.tile_columns = (int)tile.at[1];
  t.packed = buffer_of(e, operand(definer(t.g.operands.at[1]), 0));
  for (int loop = 0; loop < t.g.loops; loop++) {
    PUSH(b, t.extents, loop_extent(e, &t.g, loop));
    PUSH(b, t.loops, ix_constant(e->a, 0));
  }
  t.rows = ix_product(e->a, pick(b, t.extents, t.c.rows));
  t.depth = ix_product(e->a, pick(b, t.extents, t.c.depth));
  t.first_row = ix_constant(e->a, 0);
  t.matrices = ix_product(e->a, pick(b, t.extents, t.c.batch));
  t.panels = ix_ceil_div(e->a, t.extents.at[t.c.column], t.tile_columns);
  return t;
}

static void reserve_totals(Tiler *t) {
  Emitter *e = t->k->e;
  Indices sizes = {0};
  PUSH(e->b, sizes, ix_constant(e->a, t->tile_rows));
  PUSH(e->b, sizes, ix_constant(e->a, t->tile_columns));
  t->totals = scratch_buffer(t->k, result(t->g.op, 0), sizes);
}

static void emit_panel(Tiler *t, const Index *panel, Span tiles) {
  Emitter *e = t->k->e;
  t->first_column = ix_scale(e->a, panel, t->tile_columns);
  Loop loop = open_loop(e, tiles, VALUES(plan_prefetch(t, tiles)));
  close_loop(e, &loop, VALUES(emit_tile(t, loop.counter, panel, loop.carried.at[0])));
}

void emit_product(KernelCode *k) {
  Emitter *e = k->e;
  Tiler t = read_product(k);
  reserve_totals(&t);
  const Index *tiles = ix_ceil_div(e->a, t.rows, t.tile_rows);
  int64_t block_tiles = tiles_per_block(&t, tiles);
  Indices grid = INDICES(t.matrices, ix_ceil_div(e->a, tiles, block_tiles), t.panels);
  Loop tasks = open_tasks(k, ix_product(e->a, grid));
  Indices task = ix_split(e->a, tasks.counter, grid);
  set_loops(&t, t.c.batch, task.at[0]);
  emit_panel(&t, task.at[2], block_span(e, tiles, task.at[1], block_tiles));
  close_tasks(k, &tasks);
}

Indices product_shape(KernelCode *k) {
  Tiler t = read_product(k);
  Indices shape = {0};
  APPEND(k->e->b, shape, INDICES(t.matrices, t.rows));
  return shape;
}

void emit_product_rows(KernelCode *k, RowBlock block) {
  Emitter *e = k->e;
  Tiler t = read_product(k);
  reserve_totals(&t);
  t.first_row = block.first_row;
  t.rows = block.rows;
  set_loops(&t, t.c.batch, block.matrix);
  Loop panels = open_loop(e, whole_span(e, t.panels), (Values){0});
  emit_panel(&t, panels.counter, whole_span(e, ix_ceil_div(e->a, t.rows, t.tile_rows)));
  close_loop(e, &panels, (Values){0});
}
