// The tasks of a convolution by Winograd's method. Each transforms the inputs of a block of patches
// into 16 planes, multiplies every plane by its own part of the filter, one panel after another,
// and transforms the 16 products back.
#include "Target/CPU/Winograd.h"
#include "Target/CPU/Matmul.h"
#include "Target/Host/LlvmOps.h"

enum {
  PATCH_SIDE = 2,
  INPUT_SIDE = 4,
  PLANES = INPUT_SIDE * INPUT_SIDE,
  // The transforms magnify rounding errors, and short runs make up for that. With few channels,
  // the plain sum's runs are short too.
  RUN_TERMS = 32,
  FEW_CHANNELS = 64,
  BLOCK_PATCHES = 30,
  GROUP_COLUMNS = 64, // each group transforms the inputs again
  PLANE_GAP = 16,     // keeps the planes from sharing the cache's sets
};

typedef struct {
  Product p;                           // first, so that the tiling's callbacks can find the rest
  Indices grid;                        // of the patches
  const Index *capacity, *first_patch; // of the block
  const Index *patch, *plane;
  const Buffer *inputs, *patch_results, *largest_products;
} Winograd;

static int side_loop(const Winograd *w, int side) {
  return (int)w->p.c.rows.at[w->p.c.rows.count - 2 + side];
}

// Sets the loops to the first result of the block's patch with this number.
static void go_to_patch(Winograd *w, const Index *patch) {
  Algebra *a = w->p.t.e->a;
  w->patch = patch;
  Indices place = ix_split(a, ix_add(a, w->first_patch, patch), w->grid);
  for (int i = 0; i < place.count; i++)
    w->p.loops.at[w->p.c.rows.at[i]] =
        ix_scale(a, place.at[i], i < place.count - 2 ? 1 : PATCH_SIDE);
}

//===- Inputs ---------------------------------------------------------------------------------===//

static Indices input_place(Winograd *w, const Index *plane, const Index *patch,
                           const Index *channel) {
  Emitter *e = w->p.t.e;
  Indices at = {0};
  PUSH(e->b, at, plane);
  PUSH(e->b, at, ix_add(e->a, ix_mul(e->a, patch, w->p.t.depth.at[0]), channel));
  return at;
}

// The patch at the end of an odd side would reach past the input, for a result that is not kept.
static const Index *tap_within_input(Winograd *w, int side, int tap) {
  Emitter *e = w->p.t.e;
  const Index *extent = w->p.extents.at[side_loop(w, side)];
  if (tap < FILTER_SIDE || ix_static(ix_mod(e->a, extent, ix_constant(e->a, PATCH_SIDE))) == 0)
    return ix_constant(e->a, tap);
  const Index *last = ix_sub(e->a, ix_offset(e->a, extent, 1), w->p.loops.at[side_loop(w, side)]);
  MlirValue limit = ix_value(e->a, last);
  return ix_natural(e->a, s_min(e->b, s_i64(e->b, tap), limit));
}

static void transform_input_line(Builder *b, MlirValue *d, ptrdiff_t stride) {
  const MlirValue line[] = {d[0], d[stride], d[2 * stride], d[3 * stride]};
  d[0] = s_sub(b, line[0], line[2]);
  d[stride] = s_add(b, line[1], line[2]);
  d[2 * stride] = s_sub(b, line[2], line[1]);
  d[3 * stride] = s_sub(b, line[1], line[3]);
}

static Values transform_channels(Emitter *e, const Index *channel, Values carried, void *data) {
  Winograd *w = data;
  Product *p = &w->p;
  MlirValue d[PLANES];
  p->loops.at[p->c.depth.at[2]] = channel;
  for (int i = 0; i < PLANES; i++) {
    p->loops.at[p->c.depth.at[0]] = tap_within_input(w, 0, i / INPUT_SIDE);
    p->loops.at[p->c.depth.at[1]] = tap_within_input(w, 1, i % INPUT_SIDE);
    Val input = element_at(e, p->g.operands.at[0], operand_index(e, &p->g, 0, p->loops));
    d[i] = broadcast_to(e->b, input.value, e->lanes);
    if (i % INPUT_SIDE == INPUT_SIDE - 1)
      transform_input_line(e->b, &d[i - (INPUT_SIDE - 1)], 1);
  }
  for (int x = 0; x < INPUT_SIDE; x++) {
    transform_input_line(e->b, &d[x], INPUT_SIDE);
    for (int i = x; i < PLANES; i += INPUT_SIDE)
      store_element(e, w->inputs, input_place(w, ix_constant(e->a, i), w->patch, channel),
                    (Val){d[i]});
  }
  return carried;
}

//===- Products -------------------------------------------------------------------------------===//

static Val transformed_input(Tiling *t, const Index *row, Indices step) {
  Winograd *w = (Winograd *)t;
  const Index *patch = ix_sub(t->e->a, row, w->first_patch);
  return load_element(t->e, w->inputs, input_place(w, w->plane, patch, step.at[0]));
}

// A plane past the last is the first of the next panel.
static Indices filter_place(Tiling *t, const Index *column, Indices step) {
  Winograd *w = (Winograd *)t;
  Product *p = &w->p;
  Algebra *a = t->e->a;
  const Index *side = ix_constant(a, INPUT_SIDE);
  Indices place = ix_split(a, w->plane, INDICES(side, side, side));
  for (int i = 0; i < 2; i++)
    p->loops.at[p->c.depth.at[i]] =
        ix_add(a, place.at[i + 1], ix_div(a, place.at[i + 1], ix_constant(a, 2)));
  p->loops.at[p->c.depth.at[2]] = step.at[0];
  p->loops.at[p->c.column] =
      ix_add(a, ix_add(a, p->first_column, ix_scale(a, place.at[0], t->width)), column);
  return packed_index(t->e, p->unpack, operand_index(t->e, &p->g, 1, p->loops));
}

static void multiply_planes(Winograd *w, Span tiles) {
  Tiling *t = &w->p.t;
  Emitter *e = t->e;
  Loop planes = open_loop(e, whole_span(e, ix_constant(e->a, PLANES)), (Values){0});
  w->plane = ix_offset(e->a, planes.counter, 1);
  Loop loop = open_loop(e, tiles, VALUES(panel_address(t, ix_constant(e->a, 0))));
  w->plane = planes.counter;
  TileRows rows = rows_of_tile(t, loop.counter);
  t->first_acc =
      ix_add(e->a, ix_mul(e->a, w->plane, w->capacity), ix_sub(e->a, rows.first, w->first_patch));
  close_loop(e, &loop, VALUES(multiply_tile(t, rows, loop.carried.at[0])));
  close_loop(e, &planes, (Values){0});
}

//===- Results --------------------------------------------------------------------------------===//

static void transform_result_line(Builder *b, MlirValue *m, ptrdiff_t stride) {
  m[0] = s_add(b, m[0], s_add(b, m[stride], m[2 * stride]));
  m[stride] = s_sub(b, s_sub(b, m[stride], m[2 * stride]), m[3 * stride]);
}

// One instruction, since it leaves NaNs to chance.
static MlirValue larger(Builder *b, MlirValue x, MlirValue y) {
  return s_select(b, s_compare(b, GT, x, y), x, y);
}

static Values transform_products(Emitter *e, const Index *column, Values carried, void *data) {
  Winograd *w = data;
  MlirValue m[PLANES];
  MlirValue largest[INPUT_SIDE];
  for (int x = 0; x < INPUT_SIDE; x++) {
    for (int i = x; i < PLANES; i += INPUT_SIDE) {
      const Index *row = ix_add(e->a, ix_scale(e->a, w->capacity, i), w->patch);
      m[i] = load_element(e, w->p.t.accs, INDICES(row, column)).value;
      MlirValue size = s_unary(e->b, "math.absf", m[i]);
      largest[x] = i == x ? size : larger(e->b, largest[x], size);
    }
    largest[0] = x == 0 ? largest[0] : larger(e->b, largest[0], largest[x]);
    transform_result_line(e->b, &m[x], INPUT_SIDE);
  }
  store_element(e, w->largest_products, INDICES(column), (Val){largest[0]});
  for (int y = 0; y < PATCH_SIDE; y++) {
    MlirValue *line = &m[(ptrdiff_t)y * INPUT_SIDE];
    transform_result_line(e->b, line, 1);
    for (int x = 0; x < PATCH_SIDE; x++)
      store_element(e, w->patch_results,
                    INDICES(ix_constant(e->a, y), ix_constant(e->a, x), column), (Val){line[x]});
  }
  return carried;
}

static Values finish_vector(Emitter *e, const Index *column, Values carried, void *data) {
  Winograd *w = data;
  Product *p = &w->p;
  const Index *two = ix_constant(e->a, PATCH_SIDE);
  Indices at = INDICES(ix_mod(e->a, p->loops.at[side_loop(w, 0)], two),
                       ix_mod(e->a, p->loops.at[side_loop(w, 1)], two),
                       ix_sub(e->a, column, p->first_column));
  p->loops.at[p->c.column] = column;
  MlirValue acc = load_element(e, w->patch_results, at).value;
  MlirValue largest = load_element(e, w->largest_products, INDICES(at.at[2])).value;
  finish_element(p, checked_acc(p, acc, largest));
  return carried;
}

static void finish_patch(Winograd *w, const Index *panel) {
  Product *p = &w->p;
  Emitter *e = p->t.e;
  emit_vectors(e, whole_span(e, ix_constant(e->a, p->t.width)), p->t.lanes, (Values){0},
               transform_products, w);
  Loop sides[2];
  for (int side = 0; side < 2; side++) {
    const Index **position = &p->loops.at[side_loop(w, side)];
    const Index *patch = ix_div(e->a, *position, ix_constant(e->a, PATCH_SIDE));
    Span span = block_span(e, p->extents.at[side_loop(w, side)], patch, PATCH_SIDE);
    span = (Span){ix_constant(e->a, 0), ix_sub(e->a, span.end, span.begin),
                  ix_constant(e->a, PATCH_SIDE)};
    sides[side] = open_loop(e, span, (Values){0});
    *position = ix_add(e->a, *position, sides[side].counter);
  }
  Span columns = block_span(e, p->extents.at[p->c.column], panel, p->t.width);
  emit_vectors(e, columns, finishing_lanes(p), (Values){0}, finish_vector, w);
  close_loop(e, &sides[1], (Values){0});
  close_loop(e, &sides[0], (Values){0});
}

//===- Tasks ----------------------------------------------------------------------------------===//

static void reserve_scratch(Winograd *w) {
  Product *p = &w->p;
  Algebra *a = p->t.e->a;
  MlirValue like = result(p->g.op, 0);
  const Index *planes = ix_constant(a, PLANES);
  const Index *width = ix_constant(a, p->t.width);
  const Index *two = ix_constant(a, PATCH_SIDE);
  const Index *plane = ix_offset(a, ix_mul(a, w->capacity, p->t.depth.at[0]), PLANE_GAP);
  w->inputs = scratch_buffer(p->k, like, INDICES(planes, plane));
  p->t.accs = scratch_buffer(p->k, like, INDICES(ix_mul(a, planes, w->capacity), width));
  w->patch_results = scratch_buffer(p->k, like, INDICES(two, two, width));
  w->largest_products = scratch_buffer(p->k, like, INDICES(width));
}

static void emit_task(Winograd *w, Span tiles, Span panels) {
  Product *p = &w->p;
  Emitter *e = p->t.e;
  w->first_patch = rows_of_tile(&p->t, tiles.begin).first;
  TileRows last = rows_of_tile(&p->t, ix_offset(e->a, tiles.end, -1));
  const Index *count = ix_sub(e->a, ix_add(e->a, last.first, last.count), w->first_patch);
  Span patches = {ix_constant(e->a, 0), count, w->capacity};

  Loop patch = open_loop(e, patches, (Values){0});
  go_to_patch(w, patch.counter);
  emit_vectors(e, whole_span(e, p->t.depth.at[0]), p->t.lanes, (Values){0}, transform_channels, w);
  close_loop(e, &patch, (Values){0});

  Loop panel = open_loop(e, panels, (Values){0});
  p->first_column = ix_scale(e->a, panel.counter, p->t.width);
  multiply_planes(w, tiles);
  patch = open_loop(e, patches, (Values){0});
  go_to_patch(w, patch.counter);
  finish_patch(w, panel.counter);
  close_loop(e, &patch, (Values){0});
  close_loop(e, &panel, (Values){0});
}

void emit_winograd(KernelCode *k) {
  Emitter *e = k->e;
  Winograd w = {read_packed_product(k)};
  Product *p = &w.p;
  if (!has_winograd_form(e->b, &p->g, &p->c) ||
      same_value(result(p->unpack, 0), p->g.operands.at[1]))
    fail(e->b, "this op has no filter for Winograd's method");
  for (int i = 0; i < p->c.rows.count; i++)
    PUSH(e->b, w.grid,
         ix_ceil_div(e->a, p->extents.at[p->c.rows.at[i]],
                     i < p->c.rows.count - 2 ? 1 : PATCH_SIDE));
  p->t.rows = ix_product(e->a, w.grid);
  p->t.depth = (Indices){&p->t.depth.at[2], 1};
  p->t.run_terms = ix_static(p->t.depth.at[0]) > FEW_CHANNELS ? RUN_TERMS : RUN_TERMS / 2;
  p->t.left = transformed_input;
  p->t.right = filter_place;

  const Index *tiles = tile_count(&p->t);
  int64_t block = even_share(tiles, (BLOCK_PATCHES + p->t.height - 1) / p->t.height);
  int64_t group = even_share(p->panels, (GROUP_COLUMNS + p->t.width - 1) / p->t.width);
  w.capacity = ix_constant(e->a, block * p->t.height);
  reserve_scratch(&w);
  share_prefetching(&p->t, ix_constant(e->a, block));

  Indices grid = INDICES(ix_ceil_div(e->a, p->panels, group), ix_ceil_div(e->a, tiles, block));
  Loop tasks = open_tasks(k, ix_product(e->a, grid));
  Indices task = ix_split(e->a, tasks.counter, grid);
  Span block_tiles = block_span(e, tiles, task.at[1], block);
  emit_task(&w, block_tiles, block_span(e, p->panels, task.at[0], group));
  close_tasks(k, &tasks);
}
