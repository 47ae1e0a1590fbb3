// The tasks of a convolution by Winograd's F(2×2, 3×3), which makes a patch of 2×2 results from 4×4
// inputs with 16 multiplications in place of 36. Unlike larger patches, that can be as accurate as
// the plain sum.
//
// Each task transforms the inputs of a block of MC patches into 16 planes, multiplies every plane
// by its own tap of the filter, NR columns at a time, and transforms the 16 products back.
#include "Target/CPU/Matmul.h"
#include "Target/Host/LlvmOps.h"

enum {
  PATCH_SIDE = 2,
  INPUT_SIDE = 4,
  PLANES = INPUT_SIDE * INPUT_SIDE,

  PLANE_GAP = 16, // keeps the planes from sharing the cache's sets
};

typedef struct {
  PackedMatmul p; // first, so that the microkernel's callbacks can find the rest
  Indices grid;   // of the patches
  const Index *capacity, *first_patch; // of the block
  const Index *patch, *plane;
  const Buffer *inputs, *patch_results, *largest_products;
} Winograd;

static int side_loop(const Winograd *w, int side) {
  return (int)w->p.v.c.m.at[w->p.v.c.m.count - 2 + side];
}

// Sets the loops to the first result of the block's patch with this number.
static void go_to_patch(Winograd *w, const Index *patch) {
  Algebra *a = w->p.u.e->a;
  w->patch = patch;
  Indices place = ix_split(a, ix_add(a, w->first_patch, patch), w->grid);
  for (int i = 0; i < place.count; i++)
    w->p.v.loops.at[w->p.v.c.m.at[i]] =
        ix_scale(a, place.at[i], i < place.count - 2 ? 1 : PATCH_SIDE);
}

//===- Inputs ---------------------------------------------------------------------------------===//

static Indices input_place(Winograd *w, const Index *plane, const Index *patch,
                           const Index *channel) {
  Emitter *e = w->p.u.e;
  Indices at = {0};
  PUSH(e->b, at, plane);
  PUSH(e->b, at, ix_add(e->a, ix_mul(e->a, patch, w->p.u.k.at[0]), channel));
  return at;
}

// The patch at the end of an odd side would reach past the input, for a result that is not kept.
static const Index *tap_within_input(Winograd *w, int side, int tap) {
  Emitter *e = w->p.u.e;
  const Index *extent = w->p.v.extents.at[side_loop(w, side)];
  if (tap < FILTER_SIDE || ix_static(ix_mod(e->a, extent, ix_constant(e->a, PATCH_SIDE))) == 0)
    return ix_constant(e->a, tap);
  const Index *last = ix_sub(e->a, ix_offset(e->a, extent, 1), w->p.v.loops.at[side_loop(w, side)]);
  return ix_min(e->a, ix_constant(e->a, tap), last);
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
  PackedMatmul *p = &w->p;
  MlirValue d[PLANES];
  p->v.loops.at[p->v.c.k.at[2]] = channel;
  for (int i = 0; i < PLANES; i++) {
    p->v.loops.at[p->v.c.k.at[0]] = tap_within_input(w, 0, i / INPUT_SIDE);
    p->v.loops.at[p->v.c.k.at[1]] = tap_within_input(w, 1, i % INPUT_SIDE);
    d[i] = broadcast_to(e->b, matmul_operand(&p->v, 0).value, e->lanes);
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

//===- Matmuls -------------------------------------------------------------------------------===//

static Val transformed_input(Microkernel *u, const Index *row, Indices k) {
  Winograd *w = (Winograd *)u;
  const Index *patch = ix_sub(u->e->a, row, w->first_patch);
  return load_element(u->e, w->inputs, input_place(w, w->plane, patch, k.at[0]));
}

// A plane past the last is the first of the next tile along N.
static Indices filter_place(Microkernel *u, const Index *column, Indices k) {
  Winograd *w = (Winograd *)u;
  PackedMatmul *p = &w->p;
  Algebra *a = u->e->a;
  const Index *side = ix_constant(a, INPUT_SIDE);
  Indices place = ix_split(a, w->plane, INDICES(side, side, side));
  for (int i = 0; i < 2; i++)
    p->v.loops.at[p->v.c.k.at[i]] =
        ix_add(a, place.at[i + 1], ix_div(a, place.at[i + 1], ix_constant(a, 2)));
  p->v.loops.at[p->v.c.k.at[2]] = k.at[0];
  p->v.loops.at[p->v.c.n] = ix_add(a, column, ix_scale(a, place.at[0], u->tile.nr));
  return packed_index(u->e, p->unpack, operand_index(u->e, &p->v.g, 1, p->v.loops));
}

static void multiply_planes(Winograd *w, Span tiles) {
  Microkernel *u = &w->p.u;
  Emitter *e = u->e;
  Loop planes = open_loop(e, whole_span(e, ix_constant(e->a, PLANES)), (Values){0});
  w->plane = ix_offset(e->a, planes.counter, 1);
  Loop loop = open_loop(e, tiles, VALUES(panel_address(u, u->first_column)));
  w->plane = planes.counter;
  TileRows rows = rows_of_tile(u, loop.counter);
  u->first_acc_row =
      ix_add(e->a, ix_mul(e->a, w->plane, w->capacity), ix_sub(e->a, rows.first, w->first_patch));
  close_loop(e, &loop, VALUES(emit_microkernel(u, rows, loop.carried.at[0])));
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
      m[i] = load_element(e, w->p.u.accs, INDICES(row, column)).value;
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

static Values epilogue_vector(Emitter *e, const Index *column, Values carried, void *data) {
  Winograd *w = data;
  PackedMatmul *p = &w->p;
  const Index *two = ix_constant(e->a, PATCH_SIDE);
  Indices at = INDICES(ix_mod(e->a, p->v.loops.at[side_loop(w, 0)], two),
                       ix_mod(e->a, p->v.loops.at[side_loop(w, 1)], two),
                       ix_sub(e->a, column, p->u.first_column));
  p->v.loops.at[p->v.c.n] = column;
  MlirValue acc = load_element(e, w->patch_results, at).value;
  MlirValue largest = load_element(e, w->largest_products, INDICES(at.at[2])).value;
  store_epilogue(p, checked_winograd_result(&p->v, acc, largest));
  return carried;
}

static void store_patch(Winograd *w, const Index *n_tile) {
  PackedMatmul *p = &w->p;
  Emitter *e = p->u.e;
  emit_vectors(e, whole_span(e, ix_constant(e->a, p->u.tile.nr)), p->u.lanes, (Values){0},
               transform_products, w);
  Loop sides[2];
  for (int side = 0; side < 2; side++) {
    const Index **position = &p->v.loops.at[side_loop(w, side)];
    const Index *patch = ix_div(e->a, *position, ix_constant(e->a, PATCH_SIDE));
    Span span = block_span(e, p->v.extents.at[side_loop(w, side)], patch, PATCH_SIDE);
    span = (Span){ix_constant(e->a, 0), ix_sub(e->a, span.end, span.begin),
                  ix_constant(e->a, PATCH_SIDE)};
    sides[side] = open_loop(e, span, (Values){0});
    *position = ix_add(e->a, *position, sides[side].counter);
  }
  Span columns = block_span(e, p->v.extents.at[p->v.c.n], n_tile, p->u.tile.nr);
  emit_vectors(e, columns, epilogue_lanes(p), (Values){0}, epilogue_vector, w);
  close_loop(e, &sides[1], (Values){0});
  close_loop(e, &sides[0], (Values){0});
}

//===- Tasks ----------------------------------------------------------------------------------===//

static void reserve_scratch(Winograd *w) {
  PackedMatmul *p = &w->p;
  Algebra *a = p->u.e->a;
  MlirValue like = result(p->v.g.op, 0);
  const Index *planes = ix_constant(a, PLANES);
  const Index *width = ix_constant(a, p->u.tile.nr);
  const Index *two = ix_constant(a, PATCH_SIDE);
  const Index *plane = ix_offset(a, ix_mul(a, w->capacity, p->u.k.at[0]), PLANE_GAP);
  w->inputs = scratch_buffer(p->kernel, like, INDICES(planes, plane));
  p->u.accs = scratch_buffer(p->kernel, like, INDICES(ix_mul(a, planes, w->capacity), width));
  w->patch_results = scratch_buffer(p->kernel, like, INDICES(two, two, width));
  w->largest_products = scratch_buffer(p->kernel, like, INDICES(width));
}

static void emit_task(Winograd *w, Span tiles, Span n_tiles) {
  PackedMatmul *p = &w->p;
  Emitter *e = p->u.e;
  w->first_patch = rows_of_tile(&p->u, tiles.begin).first;
  TileRows last = rows_of_tile(&p->u, ix_offset(e->a, tiles.end, -1));
  const Index *count = ix_sub(e->a, ix_add(e->a, last.first, last.count), w->first_patch);
  Span patches = {ix_constant(e->a, 0), count, w->capacity};

  Loop patch = open_loop(e, patches, (Values){0});
  go_to_patch(w, patch.counter);
  emit_vectors(e, whole_span(e, p->u.k.at[0]), p->u.lanes, (Values){0}, transform_channels, w);
  close_loop(e, &patch, (Values){0});

  Loop n_tile = open_loop(e, n_tiles, (Values){0});
  p->u.first_column = ix_scale(e->a, n_tile.counter, p->u.tile.nr);
  multiply_planes(w, tiles);
  patch = open_loop(e, patches, (Values){0});
  go_to_patch(w, patch.counter);
  store_patch(w, n_tile.counter);
  close_loop(e, &patch, (Values){0});
  close_loop(e, &n_tile, (Values){0});
}

void emit_winograd(KernelCode *k) {
  Emitter *e = k->e;
  Winograd w = {read_packed_matmul(k, k->config.tile)};
  PackedMatmul *p = &w.p;
  for (int i = 0; i < p->v.c.m.count; i++)
    PUSH(e->b, w.grid,
         ix_ceil_div(e->a, p->v.extents.at[p->v.c.m.at[i]],
                     i < p->v.c.m.count - 2 ? 1 : PATCH_SIDE));
  p->u.m = ix_product(e->a, w.grid);
  p->u.k = (Indices){&p->u.k.at[2], 1};

  p->u.lhs = transformed_input;
  p->u.rhs = filter_place;

  const Index *tiles = m_tile_count(&p->u);
  int64_t block = k->config.mc / k->config.tile.mr;
  int64_t task_tiles = k->config.nc / k->config.tile.nr;
  const Index *n_tiles = ix_ceil_div(e->a, p->v.n, k->config.tile.nr);
  w.capacity = ix_constant(e->a, block * p->u.tile.mr);
  reserve_scratch(&w);
  share_prefetching(&p->u, ix_constant(e->a, block));

  Indices grid = INDICES(ix_ceil_div(e->a, n_tiles, task_tiles), ix_ceil_div(e->a, tiles, block));
  Loop tasks = open_tasks(k, ix_product(e->a, grid));
  Indices task = ix_split(e->a, tasks.counter, grid);
  Span block_tiles = block_span(e, tiles, task.at[1], block);
  emit_task(&w, block_tiles, block_span(e, n_tiles, task.at[0], task_tiles));
  close_tasks(k, &tasks);
}
