// The loops of one register tile.
#include "Target/CPU/Microkernel.h"
#include "Target/Host/LlvmOps.h"

enum {
  CACHE_LINE = 64,
  STREAM_DISTANCE = 1024, // shared among the streams
};

// A tile of one static height.
typedef struct {
  Tiling *t;
  Indices rows;
  Indices step; // the position along each depth loop
  const Index *lane;
} Tile;

static int packed_bytes(const Tiling *t) {
  return element_bytes(t->e->b, t->packed->element, t->packed->is_promoted);
}

static MlirValue address_in(Emitter *e, const Buffer *buffer, const Index *offset,
                            int64_t displacement) {
  const Index *bytes =
      ix_scale(e->a, offset, element_bytes(e->b, buffer->element, buffer->is_promoted));
  return offset_pointer(e->b, buffer->data, ix_value(e->a, ix_offset(e->a, bytes, displacement)));
}

void prefetch_elements(Emitter *e, const Buffer *buffer, const Index *offset, int count,
                       int distance) {
  int bytes = count * element_bytes(e->b, buffer->element, buffer->is_promoted);
  for (int line = 0; line < bytes; line += CACHE_LINE)
    prefetch(e->b, address_in(e, buffer, offset, distance + line), 1);
}

static Indices first_step(const Tiling *t) {
  Indices step = {0};
  for (int i = 0; i < t->depth.count; i++)
    PUSH(t->e->b, step, ix_constant(t->e->a, 0));
  return step;
}

static MlirValue as_acc(const Tiling *t, Val val) {
  bool is_narrower = !same_type(element_of(val.value), t->acc_type);
  return is_narrower ? s_cast(t->e->b, "arith.extf", val.value, t->acc_type) : val.value;
}

//===- Steps along the depth ------------------------------------------------------------------===//

// A lone tile reads its panel once, straight from memory, faster than the CPU's own prefetcher.
static void prefetch_stream(Tile *tile) {
  Tiling *t = tile->t;
  Indices at = t->right(t, ix_constant(t->e->a, 0), tile->step);
  int distance = t->has_streams ? STREAM_DISTANCE / 2 : STREAM_DISTANCE;
  prefetch_elements(t->e, t->packed, offset_in(t->e, t->packed, at), t->width, distance);
}

// `state` holds the accumulators, row by row, and then the prefetch pointer.
static void multiply_step(Tile *tile, Values state) {
  Tiling *t = tile->t;
  Emitter *e = t->e;
  int vectors = t->width / t->lanes;
  Values right = {0};
  e->lanes = t->lanes;
  for (int j = 0; j < vectors; j++) {
    Indices at = t->right(t, ix_offset(e->a, tile->lane, (int64_t)j * t->lanes), tile->step);
    PUSH(e->b, right, as_acc(t, load_element(e, t->packed, at)));
  }
  e->lanes = 1;
  if (!t->prefetch_step.ptr)
    prefetch_stream(tile);
  for (int i = 0; i < tile->rows.count; i++) {
    Val left = t->left(t, tile->rows.at[i], tile->step);
    MlirValue factor = broadcast_to(e->b, as_acc(t, left), t->lanes);
    for (int j = 0; j < vectors; j++)
      state.at[i * vectors + j] = s_fma(e->b, factor, right.at[j], state.at[i * vectors + j]);
  }
}

static Values innermost_loop(Tile *tile, Span rounds, int steps, Values state) {
  Tiling *t = tile->t;
  Emitter *e = t->e;
  if (rounds.begin == rounds.end)
    return state;
  Loop loop = open_loop(e, rounds, state);
  state = (Values){0};
  APPEND(e->b, state, loop.carried);
  for (int step = 0; step < steps; step++) {
    tile->step.at[tile->step.count - 1] =
        t->has_streams ? ix_add(e->a, loop.counter, ix_scale(e->a, rounds.extent, step))
                       : ix_offset(e->a, ix_scale(e->a, loop.counter, steps), step);
    multiply_step(tile, state);
  }
  if (steps == TILE_STEPS && t->prefetch_step.ptr) {
    MlirValue *ahead = &state.at[state.count - 1];
    for (int64_t line = 0; line < t->prefetch_lines; line++)
      prefetch(e->b, offset_pointer(e->b, *ahead, s_i64(e->b, line * CACHE_LINE)), 2);
    *ahead = offset_pointer(e->b, *ahead, t->prefetch_step);
  }
  return close_loop(e, &loop, state);
}

// The depth loops from `level` inward, with the innermost over `span`.
static Values sum_in_registers(Tile *tile, int level, Span span, Values state) {
  Emitter *e = tile->t->e;
  if (level < tile->step.count - 1) {
    Loop loop = open_loop(e, whole_span(e, tile->t->depth.at[level]), state);
    tile->step.at[level] = loop.counter;
    return close_loop(e, &loop, sum_in_registers(tile, level + 1, span, loop.carried));
  }
  int64_t length = ix_static(span.extent);
  int steps = length > 0 && length < TILE_STEPS ? (int)length : TILE_STEPS;
  const Index *size = ix_constant(e->a, steps);
  Span rounds = {ix_div(e->a, span.begin, size), ix_div(e->a, span.end, size),
                 ix_div(e->a, span.extent, size)};
  state = innermost_loop(tile, rounds, steps, state);
  if (ix_static(ix_mod(e->a, span.extent, size)) == 0)
    return state;
  span.begin = ix_scale(e->a, rounds.end, steps);
  return innermost_loop(tile, span, 1, state);
}

//===- Runs -----------------------------------------------------------------------------------===//

// Stores the registers' accumulators, or adds them to those that are stored.
static void store_accs(Tile *tile, Values state, bool adds) {
  Tiling *t = tile->t;
  Emitter *e = t->e;
  int vectors = t->width / t->lanes;
  e->lanes = t->lanes;
  for (int i = 0; i < state.count - 1; i++) {
    Indices at = INDICES(ix_offset(e->a, t->first_acc, i / vectors),
                         ix_offset(e->a, tile->lane, (int64_t)(i % vectors) * t->lanes));
    MlirValue acc = state.at[i];
    if (adds) {
      MlirValue stored = load_element(e, t->accs, at).value;
      // Or LLVM would keep these in registers too, and spill them around every run.
      set_attr(definer(stored), "volatile_", unit_attr(e->b));
      acc = s_add(e->b, stored, acc);
    }
    store_element(e, t->accs, at, (Val){acc});
  }
  e->lanes = 1;
}

static Values zero_state(const Tile *tile, MlirValue ahead) {
  const Tiling *t = tile->t;
  Builder *b = t->e->b;
  MlirValue zero = s_float(b, vector_type(t->lanes, t->acc_type), 0);
  Values state = {0};
  for (int i = 0; i < tile->rows.count * t->width / t->lanes; i++)
    PUSH(b, state, zero);
  PUSH(b, state, ahead);
  return state;
}

// A second run that would be short is not worth its stores.
static bool is_one_run(const Tiling *t, int level) {
  Indices inner = {t->depth.at + level, t->depth.count - level};
  int64_t terms = ix_static(ix_product(t->e->a, inner));
  return terms != DYNAMIC && terms <= t->run_terms + t->run_terms * 9 / 16;
}

// Rounding errors grow with the length of a sum, so a deep product is summed in runs. Each starts
// from zero in the registers, and is then added to the stored accumulators.
static MlirValue sum_in_runs(Tile *tile, int level, MlirValue ahead) {
  const Tiling *t = tile->t;
  Emitter *e = t->e;
  int last = t->depth.count - 1;
  Span terms = {ix_constant(e->a, 0), t->depth_end ? t->depth_end : t->depth.at[last],
                t->depth.at[last]};
  bool fits = is_one_run(t, level);
  const Index *count = fits           ? ix_constant(e->a, 1)
                       : level < last ? t->depth.at[level]
                                      : ix_ceil_div(e->a, terms.end, t->run_terms);
  Loop loop = open_loop(e, whole_span(e, count), VALUES(ahead));
  ahead = loop.carried.at[0];
  if (!fits && level < last) {
    tile->step.at[level] = loop.counter;
    ahead = sum_in_runs(tile, level + 1, ahead);
  } else {
    Span span = fits ? terms : block_within(e, terms, loop.counter, t->run_terms);
    Values state = sum_in_registers(tile, level, span, zero_state(tile, ahead));
    store_accs(tile, state, !is_one_run(t, 0));
    ahead = state.at[state.count - 1];
  }
  return close_loop(e, &loop, VALUES(ahead)).at[0];
}

//===- Heights --------------------------------------------------------------------------------===//

// Runs the least of `heights`, which ascend, that has room for the rows. Rows that it has to spare
// repeat the last one.
static MlirValue multiply_rows(Tiling *t, Ints heights, TileRows rows, MlirValue ahead) {
  Emitter *e = t->e;
  Builder *b = e->b;
  if (heights.count > 1) {
    MlirValue fits = ix_less(e->a, rows.count, ix_constant(e->a, heights.at[0] + 1));
    Control branch = begin_if(b, fits, TYPES(type_of(ahead)));
    begin_else(b, &branch, VALUES(multiply_rows(t, (Ints){heights.at, 1}, rows, ahead)));
    Ints taller = {heights.at + 1, heights.count - 1};
    return end_control(b, &branch, VALUES(multiply_rows(t, taller, rows, ahead))).at[0];
  }
  Tile tile = {t, .step = first_step(t), .lane = ix_lane(e->a, t->lanes)};
  for (int i = 0; i < heights.at[0]; i++) {
    const Index *row = ix_offset(e->a, rows.first, i);
    if (i > 0 && ix_static(t->rows) == DYNAMIC) {
      MlirValue last = ix_value(e->a, ix_offset(e->a, t->rows, -1));
      row = ix_natural(e->a, s_min(b, ix_value(e->a, row), last));
    }
    PUSH(b, tile.rows, row);
  }
  struct Element *elements = e->elements;
  if (!is_one_run(t, 0))
    store_accs(&tile, zero_state(&tile, ahead), false);
  ahead = sum_in_runs(&tile, 0, ahead);
  e->elements = elements;
  return ahead;
}

const Index *tile_count(const Tiling *t) { return ix_ceil_div(t->e->a, t->rows, t->height); }

// A static number of rows is shared evenly among the tiles, so that none is too low to keep the
// multiply-add units busy.
static Ints list_heights(const Tiling *t) {
  Builder *b = t->e->b;
  int64_t rows = ix_static(t->rows);
  int64_t tiles = ix_static(tile_count(t));
  Ints heights = {0};
  PUSH(b, heights, tiles > 0 ? rows / tiles : 1);
  if (tiles > 0 && rows % tiles)
    PUSH(b, heights, heights.at[0] + 1);
  for (int third = 1; rows == DYNAMIC && third <= 3; third++)
    if ((t->height * third + 2) / 3 > heights.at[heights.count - 1])
      PUSH(b, heights, (t->height * third + 2) / 3);
  return heights;
}

TileRows rows_of_tile(const Tiling *t, const Index *tile) {
  Algebra *a = t->e->a;
  Builder *b = t->e->b;
  if (ix_static(t->rows) == DYNAMIC) {
    const Index *first = ix_scale(a, tile, t->height);
    MlirValue left = ix_value(a, ix_sub(a, t->rows, first));
    return (TileRows){first, ix_natural(a, s_min(b, left, s_i64(b, t->height)))};
  }
  Ints heights = list_heights(t);
  TileRows rows = {ix_scale(a, tile, heights.at[0]), ix_constant(a, heights.at[0])};
  if (heights.count == 1)
    return rows;
  MlirValue taller_tiles = s_i64(b, ix_static(t->rows) % ix_static(tile_count(t)));
  MlirValue number = ix_value(a, tile);
  MlirValue is_taller = s_compare(b, LT, number, taller_tiles);
  rows.first = ix_add(a, rows.first, ix_natural(a, s_min(b, number, taller_tiles)));
  rows.count =
      ix_add(a, rows.count, ix_natural(a, s_cast(b, "arith.extui", is_taller, int_type(b, 64))));
  return rows;
}

MlirValue multiply_tile(Tiling *t, TileRows rows, MlirValue ahead) {
  return multiply_rows(t, list_heights(t), rows, ahead);
}

//===- Prefetching ----------------------------------------------------------------------------===//

const Index *share_prefetching(Tiling *t, const Index *tiles) {
  Emitter *e = t->e;
  if (ix_static(tiles) == 1)
    return ix_constant(e->a, 0);
  int64_t round = (int64_t)TILE_STEPS * t->width * packed_bytes(t);
  const Index *step = ix_offset(e->a, ix_div(e->a, ix_constant(e->a, round - 1), tiles), 1);
  t->prefetch_lines =
      ix_static(step) == DYNAMIC ? 1 : ix_static(ix_ceil_div(e->a, step, CACHE_LINE));
  MlirValue most = s_i64(e->b, t->prefetch_lines * CACHE_LINE);
  t->prefetch_step = s_min(e->b, ix_value(e->a, step), most);
  return ix_natural(e->a, t->prefetch_step);
}

MlirValue panel_address(Tiling *t, const Index *column) {
  Indices at = t->right(t, column, first_step(t));
  return address_in(t->e, t->packed, offset_in(t->e, t->packed, at), 0);
}
