// The loops of one register tile.
#include "Target/CPU/Microkernel.h"
#include "Support/Integers.h"
#include "Target/Description/Cpus.h"
#include "Target/Host/LlvmOps.h"

// If their number is dynamic, so many tiles or more prefetch all of the next panels.
enum { FEWEST_SHARING_TILES = 3 };

// A tile of one static height.
typedef struct {
  Microkernel *u;
  Indices rows, columns; // the first column of each vector
  Indices k;             // the position along each loop of K
  const Index *lane;
  bool predecodes; // so it has no rows, and stores the rhs
} Tile;

static MlirValue address_in(Emitter *e, const Buffer *buffer, const Index *offset,
                            int64_t displacement) {
  const Index *bytes = ix_scale(e->a, offset, stored_bytes(e, buffer));
  return offset_pointer(e->b, buffer->data, ix_value(e->a, ix_offset(e->a, bytes, displacement)));
}

void prefetch_elements(Emitter *e, const Buffer *buffer, const Index *offset, int count,
                       int distance) {
  for (int line = 0; line < count * stored_bytes(e, buffer); line += CACHE_LINE)
    prefetch(e->b, address_in(e, buffer, offset, distance + line), 1);
}

static Indices start_of_k(const Microkernel *u) {
  Indices k = {0};
  for (int i = 0; i < u->k.count; i++)
    PUSH(u->e->b, k, ix_constant(u->e->a, 0));
  return k;
}

static MlirValue promoted(const Microkernel *u, Val val) {
  bool is_narrower = !same_type(element_of(val.value), u->acc_type);
  return is_narrower ? s_cast(u->e->b, "arith.extf", val.value, u->acc_type) : val.value;
}

//===- The loops over K -----------------------------------------------------------------------===//

static void prefetch_own_panels(Tile *tile, int steps) {
  Microkernel *u = tile->u;
  for (int j = 0; j < tile->columns.count; j += u->panel_width / u->lanes)
    prefetch_elements(u->e, u->packed,
                      offset_in(u->e, u->packed, u->rhs(u, tile->columns.at[j], tile->k)),
                      steps * u->panel_width, u->prefetch_bytes);
}

static void prefetch_behind_load(Emitter *e, const Buffer *buffer, const Index *offset,
                                 void *data) {
  prefetch_elements(e, buffer, offset, 1, ((const Microkernel *)data)->prefetch_bytes);
}

static Indices predecoded_position(const Tile *tile, int vector) {
  const Microkernel *u = tile->u;
  Indices at = COPY(u->e->b, INDICES(u->tile_in_block));
  APPEND(u->e->b, at, tile->k);
  PUSH(u->e->b, at, ix_offset(u->e->a, tile->lane, (int64_t)vector * u->lanes));
  return at;
}

static Values rhs_vectors(Tile *tile, bool prefetches) {
  Microkernel *u = tile->u;
  Emitter *e = u->e;
  Values rhs = {0};
  e->lanes = u->lanes;
  e->on_load_data = u;
  for (int j = 0; j < tile->columns.count; j++) {
    if (u->predecoded && !tile->predecodes) {
      PUSH(e->b, rhs, load_element(e, u->predecoded, predecoded_position(tile, j)).value);
      continue;
    }
    const Index *columns = ix_add(e->a, tile->columns.at[j], tile->lane);
    if (u->decode_rhs && prefetches && j % (u->panel_width / u->lanes) == 0)
      e->on_vector_load = prefetch_behind_load;
    Val vector = u->decode_rhs ? (Val){u->decode_rhs(u, columns, tile->k)}
                               : load_element(e, u->packed, u->rhs(u, columns, tile->k));
    e->on_vector_load = NULL;
    PUSH(e->b, rhs, broadcast_to(e->b, promoted(u, vector), u->lanes));
    if (tile->predecodes)
      store_element(e, u->predecoded, predecoded_position(tile, j), (Val){rhs.at[j]});
  }
  e->lanes = 1;
  return rhs;
}

static MlirValue lhs_vector(void *data, int row) {
  Tile *tile = data;
  Microkernel *u = tile->u;
  return broadcast_to(u->e->b, promoted(u, u->lhs(u, tile->rows.at[row], tile->k)), u->lanes);
}

// One outer product. `state` holds the accumulators, row by row, and at its end the prefetch
// pointer.
static void rank_one_update(Tile *tile, Values rhs, Values state) {
  for (int i = 0; i < tile->rows.count; i++) {
    MlirValue lhs = lhs_vector(tile, i);
    for (int j = 0; j < rhs.count; j++)
      state.at[i * rhs.count + j] =
          s_fma(tile->u->e->b, lhs, rhs.at[j], state.at[i * rhs.count + j]);
  }
}

static Values innermost_loop(Tile *tile, Span iterations, int unroll, Values state) {
  Microkernel *u = tile->u;
  Emitter *e = u->e;
  if (iterations.begin == iterations.end)
    return state;
  Loop loop = open_loop(e, iterations, state);
  state = (Values){0};
  APPEND(e->b, state, loop.carried);
  Pending pending = {0};
  for (int i = 0; i < unroll; i++) {
    tile->k.at[tile->k.count - 1] = ix_offset(e->a, ix_scale(e->a, loop.counter, unroll), i);
    int line_steps =
        (int)ceil_div(CACHE_LINE, (int64_t)u->panel_width * stored_bytes(e, u->packed));
    bool prefetches = u->prefetch_bytes && i % line_steps == 0;
    if (prefetches && !u->decode_rhs)
      prefetch_own_panels(tile, line_steps);
    Values rhs = rhs_vectors(tile, prefetches);
    if (u->quads.dot)
      add_dot_products(&u->quads, (QuadStep){tile->rows.count, lhs_vector, tile, rhs}, state,
                       &pending);
    else
      rank_one_update(tile, rhs, state);
  }
  add_pending(&u->quads, state, &pending);
  if (unroll == u->unroll && u->prefetch_step.ptr && !tile->predecodes) {
    MlirValue *ahead = &state.at[state.count - 1];
    for (int64_t line = 0; line < u->prefetch_lines; line++)
      prefetch(e->b, offset_pointer(e->b, *ahead, s_i64(e->b, line * CACHE_LINE)), 2);
    *ahead = offset_pointer(e->b, *ahead, u->prefetch_step);
  }
  return close_loop(e, &loop, state);
}

// The loops of K from `level` inward, with the innermost over `span`.
static Values sum_in_registers(Tile *tile, int level, Span span, Values state) {
  Emitter *e = tile->u->e;
  if (level < tile->k.count - 1) {
    Loop loop = open_loop(e, whole_span(e, tile->u->k.at[level]), state);
    tile->k.at[level] = loop.counter;
    return close_loop(e, &loop, sum_in_registers(tile, level + 1, span, loop.carried));
  }
  int64_t length = ix_static(span.extent);
  int unroll = length > 0 && length < tile->u->unroll ? (int)length : tile->u->unroll;
  const Index *size = ix_constant(e->a, unroll);
  Span iterations = {ix_div(e->a, span.begin, size), ix_div(e->a, span.end, size),
                     ix_div(e->a, span.extent, size)};
  state = innermost_loop(tile, iterations, unroll, state);
  if (ix_static(ix_mod(e->a, span.extent, size)) == 0)
    return state;
  span.begin = ix_scale(e->a, iterations.end, unroll);
  return innermost_loop(tile, span, 1, state);
}

//===- K blocks -------------------------------------------------------------------------------===//

// Stores the registers' accumulators, or adds them to those that are stored.
static void store_accs(Tile *tile, Values state, bool adds) {
  Microkernel *u = tile->u;
  Emitter *e = u->e;
  int vectors = tile->columns.count;
  e->lanes = u->lanes;
  for (int i = 0; i < tile->rows.count * vectors; i++) {
    Indices at = INDICES(ix_offset(e->a, u->first_acc_row, i / vectors),
                         ix_offset(e->a, tile->lane, (int64_t)(i % vectors) * u->lanes));
    MlirValue acc = state.at[i];
    if (adds) {
      MlirValue stored = load_element(e, u->accs, at).value;
      // Or LLVM would keep these in registers too, and spill them around every block.
      set_attr(definer(stored), "volatile_", unit_attr(e->b));
      const Index *columns = ix_add(e->a, tile->columns.at[i % vectors], tile->lane);
      acc = u->end_block
                ? u->end_block(u, tile->rows.at[i / vectors], columns, tile->k, acc, stored)
                : s_add(e->b, stored, acc);
    }
    store_element(e, u->accs, at, (Val){acc});
  }
  e->lanes = 1;
}

static Values zeros(const Tile *tile, MlirType type, int count) {
  Builder *b = tile->u->e->b;
  MlirValue zero = s_int(b, vector_type(tile->u->lanes, type), 0);
  Values state = {0};
  while (state.count < count)
    PUSH(b, state, zero);
  return state;
}

static Values initial_state(const Tile *tile, MlirValue ahead) {
  Microkernel *u = tile->u;
  Emitter *e = u->e;
  int vectors = tile->columns.count;
  int extra = u->quads.dot ? extra_sums(&u->quads, tile->rows.count, vectors) : 0;
  Values state = zeros(tile, u->acc_type, tile->rows.count * vectors + extra);
  e->lanes = u->lanes;
  for (int i = 0; u->begin_block && i < tile->rows.count * vectors; i++) {
    const Index *columns = ix_add(e->a, tile->columns.at[i % vectors], tile->lane);
    state.at[i] = broadcast_to(
        e->b, u->begin_block(u, tile->rows.at[i / vectors], columns, tile->k), u->lanes);
  }
  e->lanes = 1;
  PUSH(e->b, state, ahead);
  return state;
}

static bool is_one_block(const Microkernel *u, int level) {
  if (u->end_block)
    return level > 0;
  Indices inner = {u->k.at + level, u->k.count - level};
  return known_or(ix_static(ix_product(u->e->a, inner)), INT64_MAX) <= u->tile.kc;
}

// Each block of K starts from zero in the registers, and is then added to the stored accumulators.
static MlirValue sum_in_blocks(Tile *tile, int level, MlirValue ahead) {
  const Microkernel *u = tile->u;
  Emitter *e = u->e;
  int last = u->k.count - 1;
  Span terms = u->terms.end ? u->terms : whole_span(e, u->k.at[last]);
  bool fits = is_one_block(u, level);
  Span blocks = fits           ? whole_span(e, ix_constant(e->a, 1))
                : level < last ? whole_span(e, u->k.at[level])
                               : blocks_touching(e, terms, u->tile.kc);
  Loop loop = open_loop(e, blocks, VALUES(ahead));
  ahead = loop.carried.at[0];
  if (!fits && level < last) {
    tile->k.at[level] = loop.counter;
    ahead = sum_in_blocks(tile, level + 1, ahead);
  } else {
    Span span = fits ? terms : block_within(e, terms, loop.counter, u->tile.kc);
    Values state = sum_in_registers(tile, level, span, initial_state(tile, ahead));
    if (u->quads.dot)
      settle_sums(&u->quads, state, tile->rows.count, tile->columns.count);
    store_accs(tile, state, !is_one_block(u, 0));
    ahead = state.at[state.count - 1];
  }
  return close_loop(e, &loop, VALUES(ahead)).at[0];
}

//===- Partial tiles --------------------------------------------------------------------------===//

// Columns beyond the last panel repeat earlier ones, and their results are dropped.
static Indices tile_columns(const Microkernel *u) {
  Algebra *a = u->e->a;
  const Index *padded = ix_scale(a, ix_ceil_div(a, u->n, u->panel_width), u->panel_width);
  bool is_whole = ix_static(ix_mod(a, padded, ix_constant(a, u->tile.nr))) == 0;
  int piece = u->tile.nr % u->panel_width ? u->lanes : u->panel_width;
  Indices columns = {0};
  for (int start = 0; start < u->tile.nr; start += piece) {
    const Index *first = ix_offset(a, u->first_column, start);
    if (start && !is_whole) {
      const Index *size = ix_constant(a, piece);
      first = ix_scale(
          a, ix_min(a, ix_div(a, first, size), ix_offset(a, ix_div(a, padded, size), -1)), piece);
    }
    for (int offset = 0; offset < piece; offset += u->lanes)
      PUSH(u->e->b, columns, ix_offset(a, first, offset));
  }
  return columns;
}

// Runs the least of `heights`, which ascend, that has room for the rows, of which there are `least`
// or more. Rows that it has to spare repeat the last one.
static MlirValue dispatch_height(Microkernel *u, Ints heights, int64_t least, TileRows rows,
                                 MlirValue ahead) {
  Emitter *e = u->e;
  Builder *b = e->b;
  if (heights.count > 1) {
    MlirValue fits = ix_less(e->a, rows.count, ix_constant(e->a, heights.at[0] + 1));
    Control branch = begin_if(b, fits, TYPES(type_of(ahead)));
    begin_else(b, &branch, VALUES(dispatch_height(u, (Ints){heights.at, 1}, least, rows, ahead)));
    Ints taller = {heights.at + 1, heights.count - 1};
    return end_control(b, &branch,
                       VALUES(dispatch_height(u, taller, heights.at[0] + 1, rows, ahead)))
        .at[0];
  }
  Tile tile = {u, .columns = tile_columns(u), .k = start_of_k(u), .lane = ix_lane(e->a, u->lanes)};
  for (int i = 0; i < heights.at[0]; i++) {
    const Index *row = ix_offset(e->a, rows.first, i);
    bool may_exceed = i >= least && ix_static(u->m) == DYNAMIC;
    PUSH(b, tile.rows, may_exceed ? ix_min(e->a, row, ix_offset(e->a, u->m, -1)) : row);
  }
  struct Element *elements = e->elements;
  if (!is_one_block(u, 0))
    store_accs(&tile,
               zeros(&tile, held_type(e, u->accs->element), tile.rows.count * tile.columns.count),
               false);
  ahead = sum_in_blocks(&tile, 0, ahead);
  e->elements = elements;
  return ahead;
}

void predecode_tile(Microkernel *u) {
  Tile tile = {u, .columns = tile_columns(u), .k = start_of_k(u),
               .lane = ix_lane(u->e->a, u->lanes), .predecodes = true};
  sum_in_registers(&tile, 0, whole_span(u->e, u->k.at[u->k.count - 1]), (Values){0});
}

const Index *m_tile_count(const Microkernel *u) { return ix_ceil_div(u->e->a, u->m, u->tile.mr); }

// A static M is shared evenly among the tiles, so that none is too low to keep the multiply-add
// units busy.
static Ints list_heights(const Microkernel *u) {
  Builder *b = u->e->b;
  int64_t m = ix_static(u->m);
  int64_t tiles = ix_static(m_tile_count(u));
  Ints heights = {0};
  PUSH(b, heights, tiles > 0 ? m / tiles : 1);
  if (tiles > 0 && m % tiles)
    PUSH(b, heights, heights.at[0] + 1);
  // The rows of a tile that is known to be full share their pointers, of which blocks need several.
  int mr = u->tile.mr;
  const int64_t steps[] = {ceil_div(mr, 3), u->quads.dot ? mr - 1 : ceil_div(INT64_C(2) * mr, 3),
                           mr};
  for (int i = 0; m == DYNAMIC && i < COUNT(steps); i++)
    if (steps[i] > heights.at[heights.count - 1])
      PUSH(b, heights, steps[i]);
  return heights;
}

TileRows rows_of_tile(const Microkernel *u, const Index *tile) {
  Algebra *a = u->e->a;
  Builder *b = u->e->b;
  if (ix_static(u->m) == DYNAMIC) {
    const Index *first = ix_scale(a, tile, u->tile.mr);
    return (TileRows){first, ix_min(a, ix_sub(a, u->m, first), ix_constant(a, u->tile.mr))};
  }
  Ints heights = list_heights(u);
  TileRows rows = {ix_scale(a, tile, heights.at[0]), ix_constant(a, heights.at[0])};
  if (heights.count == 1)
    return rows;
  const Index *taller_tiles = ix_mod(a, u->m, m_tile_count(u));
  MlirValue is_taller = ix_less(a, tile, taller_tiles);
  rows.first = ix_add(a, rows.first, ix_min(a, tile, taller_tiles));
  rows.count =
      ix_add(a, rows.count, ix_natural(a, s_cast(b, "arith.extui", is_taller, int_type(b, 64))));
  return rows;
}

MlirValue emit_microkernel(Microkernel *u, TileRows rows, MlirValue ahead) {
  return dispatch_height(u, list_heights(u), 1, rows, ahead);
}

//===- Prefetching ----------------------------------------------------------------------------===//

const Index *share_prefetching(Microkernel *u, const Index *tiles) {
  Algebra *a = u->e->a;
  if (ix_static(tiles) == 1)
    return ix_constant(a, 0);
  int64_t bytes = ceil_div((int64_t)u->unroll * u->tile.nr * u->step_bits, 8);
  const Index *step = ix_offset(a, ix_div(a, ix_constant(a, bytes - 1), tiles), 1);
  u->prefetch_lines = known_or(ix_static(ix_ceil_div(a, step, CACHE_LINE)),
                               ceil_div(bytes, (int64_t)FEWEST_SHARING_TILES * CACHE_LINE));
  step = ix_min(a, step, ix_constant(a, u->prefetch_lines * CACHE_LINE));
  u->prefetch_step = ix_value(a, step);
  return step;
}

MlirValue panel_address(Microkernel *u, const Index *column) {
  return address_in(u->e, u->packed, offset_in(u->e, u->packed, u->rhs(u, column, start_of_k(u))),
                    0);
}
