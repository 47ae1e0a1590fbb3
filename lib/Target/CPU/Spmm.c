// The loops of a SpMM.
//
// A task takes one panel of tokens past a range of the matrix's rows, and all ranges have about as
// many values. A register tile is some rows of a block by some vectors of tokens. The accumulators
// of a group of rows collect in scratch memory, and then go to the epilogue.
#include "Transforms/Sparse/Spmm.h"
#include "Target/CPU/Kernel.h"
#include "Target/CPU/Microkernel.h"

enum {
  BUSY_ACCS = 8,    // fewer leave the multiply-add units waiting for each other
  MAX_ACC_SETS = 4, // each takes every so many blocks of a row, to make up that number
  MAX_UNROLLED_WIDTH = 4,
  ROW_COST = 8, // of finishing a row, in values
  // Finding a task's rows is a search, which has to be small beside the rows themselves.
  MAX_PANEL_TASKS = 256,
  DYNAMIC_TASK_GROUPS = 2,
  TYPICAL_ROW_BLOCKS = 16,

  NEAR_PANEL_ELEMENTS = 32 * 1024, // a panel up to this size needs no prefetching
  COLUMNS_AHEAD = 12,
};

typedef struct {
  KernelCode *k;
  Spmm p;
  MlirValue product;
  MlirType acc_type;
  int64_t height, width; // of a block
  int64_t panel_width, group_rows;
  int tile_rows, tile_vectors, lanes;
  const Index *block_rows, *groups;
  const Index *panel, *first_row; // of the current group
  Buffer *accs;                   // [the group's rows, the panel's tokens]
  Buffer *transposed;             // the same, the other way round
  // While the group is finished:
  bool is_along_rows;
  const Index *outer;
} SpmmCode;

static const Index *read_natural(Emitter *e, MlirValue list, const Index *at) {
  MlirValue value = element_at(e, list, INDICES(at)).value;
  if (bit_width(type_of(value)) < 64)
    value = s_cast(e->b, "arith.extui", value, int_type(e->b, 64));
  return ix_natural(e->a, value);
}

static MlirValue read_factor(SpmmCode *t, MlirValue tensor, Indices at) {
  Emitter *e = t->k->e;
  MlirValue value = element_at(e, tensor, at).value;
  if (!same_type(element_of(value), t->acc_type))
    value = s_cast(e->b, "arith.extf", value, t->acc_type);
  return broadcast_to(e->b, value, t->lanes);
}

static const Index *lanes_from(SpmmCode *t, const Index *first) {
  Algebra *a = t->k->e->a;
  return t->lanes > 1 ? ix_add(a, first, ix_lane(a, t->lanes)) : first;
}

//===- One tile -------------------------------------------------------------------------------===//

typedef struct {
  const Index *row;                  // the first, within a block
  const Index *first_token, *tokens; // within the panel; and across the first vector
} SpmmTile;

static void multiply_column(SpmmCode *t, SpmmTile tile, const Index *block, const Index *first,
                            const Index *column, MlirValue *accs) {
  Emitter *e = t->k->e;
  Values dense = {0};
  e->lanes = t->lanes;
  for (int j = 0; j < t->tile_vectors; j++) {
    const Index *tokens = ix_offset(e->a, tile.tokens, (int64_t)j * t->lanes);
    PUSH(e->b, dense,
         read_factor(t, t->p.dense, INDICES(t->panel, ix_add(e->a, first, column), tokens)));
  }
  e->lanes = 1;
  for (int i = 0; i < t->tile_rows; i++) {
    MlirValue value =
        read_factor(t, t->p.matrix.values, INDICES(block, ix_offset(e->a, tile.row, i), column));
    for (int j = 0; j < t->tile_vectors; j++, accs++)
      *accs = s_fma(e->b, value, dense.at[j], *accs);
  }
}

// The CPU cannot foresee which rows of the panel come next, and a large panel is slow to reach. The
// tiles of a higher block share those rows, so they gain less than the prefetches cost.
static void prefetch_panel(SpmmCode *t, SpmmTile tile, const Index *block) {
  Emitter *e = t->k->e;
  const Buffer *panels = map_get(&e->buffers, t->p.dense.ptr);
  int64_t features = shape_of(e->b, t->p.dense).at[1];
  if (!panels || t->height > t->tile_rows || t->width > MAX_UNROLLED_WIDTH ||
      (features != DYNAMIC && features * t->panel_width <= NEAR_PANEL_ELEMENTS))
    return;
  const Index *last = ix_offset(e->a, extents_of(e, t->p.matrix.columns).at[0], -1);
  block = ix_min(e->a, ix_offset(e->a, block, COLUMNS_AHEAD / t->width), last);
  const Index *first = ix_scale(e->a, read_natural(e, t->p.matrix.columns, block), t->width);
  for (int column = 0; column < t->width; column++) {
    Indices at = INDICES(t->panel, ix_offset(e->a, first, column), tile.first_token);
    prefetch_elements(e, panels, offset_in(e, panels, at), t->tile_vectors * t->lanes, 0);
  }
}

static void multiply_block(SpmmCode *t, SpmmTile tile, const Index *block, Values accs) {
  Emitter *e = t->k->e;
  prefetch_panel(t, tile, block);
  const Index *first = ix_scale(e->a, read_natural(e, t->p.matrix.columns, block), t->width);
  int64_t unroll = t->width <= MAX_UNROLLED_WIDTH ? t->width : 1;
  Loop loop = open_loop(e, whole_span(e, ix_constant(e->a, t->width / unroll)), accs);
  for (int column = 0; column < unroll; column++)
    multiply_column(t, tile, block, first, ix_offset(e->a, loop.counter, column), loop.carried.at);
  Values state = close_loop(e, &loop, loop.carried);
  for (int i = 0; i < accs.count; i++)
    accs.at[i] = state.at[i];
}

// Takes `rounds` times as many blocks as `state` has sets of accumulators.
static Values multiply_blocks(SpmmCode *t, SpmmTile tile, const Index *begin, const Index *rounds,
                              Values state) {
  Emitter *e = t->k->e;
  int size = t->tile_rows * t->tile_vectors;
  int sets = state.count / size;
  Loop loop = open_loop(e, whole_span(e, rounds), state);
  state = loop.carried;
  const Index *first = ix_add(e->a, begin, ix_scale(e->a, loop.counter, sets));
  for (int set = 0; set < sets; set++)
    multiply_block(t, tile, ix_offset(e->a, first, set),
                   (Values){state.at + ((ptrdiff_t)set * size), size});
  return close_loop(e, &loop, state);
}

static Values multiply_row(SpmmCode *t, SpmmTile tile, const Index *begin, const Index *count) {
  Emitter *e = t->k->e;
  int size = t->tile_rows * t->tile_vectors;
  int sets = BUSY_ACCS / size < MAX_ACC_SETS ? BUSY_ACCS / size : MAX_ACC_SETS;
  sets = sets > 1 ? sets : 1;
  MlirValue zero = s_float(e->b, with_lanes(t->acc_type, t->lanes), 0);
  Values state = {0};
  for (int i = 0; i < sets * size; i++)
    PUSH(e->b, state, zero);
  const Index *rounds = ix_div(e->a, count, ix_constant(e->a, sets));
  state = multiply_blocks(t, tile, begin, rounds, state);
  if (sets == 1)
    return state;
  for (int i = size; i < state.count; i++)
    state.at[i % size] = s_add(e->b, state.at[i % size], state.at[i]);
  const Index *done = ix_scale(e->a, rounds, sets);
  return multiply_blocks(t, tile, ix_add(e->a, begin, done), ix_sub(e->a, count, done),
                         (Values){state.at, size});
}

// All tiles of one row of blocks. Those after the first find the blocks in the first-level cache.
static void emit_block_row(SpmmCode *t, const Index *block_row) {
  Emitter *e = t->k->e;
  const Index *begin = read_natural(e, t->p.matrix.positions, block_row);
  const Index *end = read_natural(e, t->p.matrix.positions, ix_offset(e->a, block_row, 1));
  MlirValue length = ix_value(e->a, ix_sub(e->a, end, begin));
  int64_t tile_width = (int64_t)t->tile_vectors * t->lanes;
  Indices grid = INDICES(ix_constant(e->a, t->height / t->tile_rows),
                         ix_constant(e->a, t->panel_width / tile_width));
  Loop tiles = open_loop(e, whole_span(e, ix_product(e->a, grid)), (Values){0});
  Indices place = ix_split(e->a, tiles.counter, grid);
  SpmmTile tile = {ix_scale(e->a, place.at[0], t->tile_rows),
                   ix_scale(e->a, place.at[1], tile_width)};
  tile.tokens = lanes_from(t, tile.first_token);
  Values accs = multiply_row(t, tile, begin, ix_natural(e->a, length));
  const Index *row = ix_add(e->a, ix_scale(e->a, block_row, t->height), tile.row);
  e->lanes = t->lanes;
  for (int i = 0; i < accs.count; i++) {
    Indices at = INDICES(ix_offset(e->a, ix_sub(e->a, row, t->first_row), i / t->tile_vectors),
                         ix_offset(e->a, tile.tokens, (int64_t)(i % t->tile_vectors) * t->lanes));
    store_element(e, t->accs, at, (Val){accs.at[i]});
  }
  e->lanes = 1;
  close_loop(e, &tiles, (Values){0});
}

//===- The epilogue ---------------------------------------------------------------------------===//

static Values epilogue_vector(Emitter *e, const Index *position, Values carried, void *data) {
  SpmmCode *t = data;
  const Index *row = t->is_along_rows ? position : t->outer;
  const Index *token = t->is_along_rows ? t->outer : position;
  const Index *in_group = ix_sub(e->a, row, t->first_row);
  const Index *in_panel = t->p.result_layout == TOKENS_IN_PANELS
                              ? token
                              : ix_sub(e->a, token, ix_scale(e->a, t->panel, t->panel_width));
  Val acc = t->is_along_rows ? load_element(e, t->transposed, INDICES(in_panel, in_group))
                             : load_element(e, t->accs, INDICES(in_group, in_panel));
  const Indices places[] = {[TOKENS_FIRST] = INDICES(token, row),
                            [TOKENS_LAST] = INDICES(row, token),
                            [TOKENS_IN_PANELS] = INDICES(t->panel, row, token)};
  Placed stored =
      emit_epilogue(e, t->product, places[t->p.result_layout], acc, t->k->results.at[0]);
  store_element(e, t->k->outputs.at[0], stored.at, stored.val);
  return carried;
}

// `schedule.merged` says whether the lanes run along the rows, rather than along the tokens.
static void emit_group_epilogue(Emitter *e, Schedule schedule, void *data) {
  SpmmCode *t = data;
  Indices sizes = extents_of(e, t->product);
  int features = feature_dim(t->p.result_layout);
  const Index *group = ix_div(e->a, t->first_row, ix_constant(e->a, t->group_rows));
  Span rows = block_span(e, sizes.at[features], group, t->group_rows);
  Span tokens = t->p.result_layout == TOKENS_IN_PANELS
                    ? whole_span(e, sizes.at[2])
                    : block_span(e, sizes.at[!features], t->panel, t->panel_width);
  t->is_along_rows = schedule.merged;
  if (t->is_along_rows)
    transpose_squares(e, t->accs, t->transposed, t->accs->sizes, t->lanes);
  Span inner = t->is_along_rows ? rows : tokens;
  int lanes = t->is_along_rows ? schedule.lanes : t->lanes;
  int64_t pair = (int64_t)PAIRED_VECTOR * lanes;
  if (e->vector_lanes == 1)
    lanes = 1;
  else if ((t->is_along_rows ? t->group_rows : t->panel_width) % pair == 0 &&
           ix_static(ix_mod(e->a, inner.extent, ix_constant(e->a, pair))) == 0)
    lanes *= PAIRED_VECTOR;
  Loop outer = open_loop(e, t->is_along_rows ? tokens : rows, (Values){0});
  t->outer = outer.counter;
  emit_vectors(e, inner, lanes, (Values){0}, epilogue_vector, t);
  close_loop(e, &outer, (Values){0});
}

//===- Tasks ----------------------------------------------------------------------------------===//

// The work in the groups ahead of this one.
static MlirValue work_before(SpmmCode *t, const Index *group) {
  Emitter *e = t->k->e;
  const Index *last = ix_min(e->a, ix_scale(e->a, group, t->group_rows / t->height), t->block_rows);
  const Index *values = ix_scale(e->a, read_natural(e, t->p.matrix.positions, last), t->width);
  return ix_value(e->a, ix_add(e->a, values, ix_scale(e->a, last, ROW_COST)));
}

// The first group that has at least `part` in `parts` of all work ahead of it.
static const Index *first_group(SpmmCode *t, const Index *part, const Index *parts) {
  Emitter *e = t->k->e;
  Builder *b = e->b;
  MlirValue all = work_before(t, t->groups);
  MlirValue goal = s_mul(b, all, ix_value(e->a, part));
  MlirValue scale = ix_value(e->a, parts);
  MlirValue groups = ix_value(e->a, t->groups);
  struct Element *elements = e->elements;
  Control search = begin_while(b, VALUES(s_i64(b, 0), groups));
  begin_do(b, &search, s_compare(b, LT, search.carried.at[0], search.carried.at[1]));
  MlirValue low = search.carried.at[0];
  MlirValue high = search.carried.at[1];
  MlirValue middle = s_with_int(b, "arith.shrui", s_add(b, low, high), 1);
  MlirValue work = s_mul(b, work_before(t, ix_natural(e->a, middle)), scale);
  MlirValue is_short = s_compare(b, LT, work, goal);
  low = s_select(b, is_short, s_with_int(b, "arith.addi", middle, 1), low);
  high = s_select(b, is_short, high, middle);
  e->elements = elements;
  return ix_natural(e->a, end_control(b, &search, VALUES(low, high)).at[0]);
}

static SpmmCode read_tiling(KernelCode *k) {
  Emitter *e = k->e;
  Builder *b = e->b;
  MlirOperation op = contractions_in(b, k->ops).at[0];
  SpmmCode t = {k, read_spmm(b, op), result(op, 0), element_of(result(op, 0))};

  t.height = block_height(b, t.p.matrix);
  t.width = block_width(b, t.p.matrix);
  t.panel_width = shape_of(b, t.p.dense).at[2];
  t.lanes = spmm_lanes(t.panel_width, 8 * k->target->vector_bytes / bit_width(t.acc_type));
  t.tile_rows = k->config.tile.mr;
  t.tile_vectors = k->config.tile.nr / t.lanes;
  t.group_rows = k->config.mc;
  return t;
}

static Buffer *reserve_accs(SpmmCode *t, int64_t rows, int64_t columns) {
  Emitter *e = t->k->e;
  return scratch_buffer(t->k, t->product,
                        INDICES(ix_constant(e->a, rows), ix_constant(e->a, columns)));
}

static void emit_group(SpmmCode *t, const Index *group) {
  Emitter *e = t->k->e;
  t->first_row = ix_scale(e->a, group, t->group_rows);
  Loop rows =
      open_loop(e, block_span(e, t->block_rows, group, t->group_rows / t->height), (Values){0});
  emit_block_row(t, rows.counter);
  close_loop(e, &rows, (Values){0});
  Schedules ways = {0};
  PUSH(e->b, ways, (Schedule){0});
  if (t->p.result_layout != TOKENS_IN_PANELS || t->panel_width == 1)
    PUSH(e->b, ways, (Schedule){1, 8 * t->k->target->vector_bytes / bit_width(t->acc_type)});
  emit_group_epilogue(e, choose_schedule(e, ways, emit_group_epilogue, t), t);
}

void emit_spmm(KernelCode *k) {
  Emitter *e = k->e;
  SpmmCode t = read_tiling(k);
  t.accs = reserve_accs(&t, t.group_rows, t.panel_width);
  t.transposed = reserve_accs(&t, t.panel_width, t.group_rows);
  const Index *rows = extents_of(e, t.product).at[feature_dim(t.p.result_layout)];
  t.block_rows = ix_div(e->a, rows, ix_constant(e->a, t.height));
  t.groups = ix_ceil_div(e->a, rows, t.group_rows);
  int64_t share =
      ix_static(t.groups) == DYNAMIC ? DYNAMIC_TASK_GROUPS : ix_static(t.groups) / MAX_PANEL_TASKS;
  share = share > 1 ? share : 1;
  Indices grid = INDICES(extents_of(e, t.p.dense).at[0], ix_ceil_div(e->a, t.groups, share));
  Loop tasks = open_tasks(k, ix_product(e->a, grid));
  Indices task = ix_split(e->a, tasks.counter, grid);
  t.panel = task.at[0];
  Span span = whole_span(e, t.groups);
  if (ix_static(grid.at[1]) != 1) {
    span.begin = first_group(&t, task.at[1], grid.at[1]);
    span.end = first_group(&t, ix_offset(e->a, task.at[1], 1), grid.at[1]);
  }
  Loop groups = open_loop(e, span, (Values){0});
  emit_group(&t, groups.counter);
  close_loop(e, &groups, (Values){0});
  close_tasks(k, &tasks);

  // The estimate from the code cannot know how long the rows are.
  int64_t blocks = shape_of(e->b, t.p.matrix.columns).at[0];
  double row_blocks = blocks == DYNAMIC || ix_static(t.block_rows) < 1
                          ? TYPICAL_ROW_BLOCKS
                          : (double)blocks / (double)ix_static(t.block_rows);
  k->task_body = (MlirBlock){0};
  k->task_cycles = (double)(share * t.group_rows * t.panel_width) / t.lanes *
                   ((row_blocks * (double)t.width) + ROW_COST);
}
