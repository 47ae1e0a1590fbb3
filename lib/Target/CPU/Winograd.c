// The tasks of a convolution by Winograd's F(2×2, 3×3), which makes a patch of 2×2 results from 4×4
// inputs with 16 multiplications in place of 36. Unlike larger patches, that can be as accurate as
// the plain sum.
//
// Each task transforms the inputs of a block of MC patches into 16 planes, multiplies every plane
// by its own tap of the filter, NR columns at a time, and transforms the 16 products back.
// With a dilation, the results of a patch lie that far apart, and the next patches between them.
//
// The two halves of K are summed and transformed apart. A result is often small by chance, which
// WinogradCheck.c would have to look into, but both of its halves seldom are.
#include "Support/Integers.h"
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
  Ints terms;                          // the loops of K that the matmuls sum over
  const Index *dilations[2];
  const Index *in_patch[2];    // of the current result
  int halves;                  // 1 if K is odd
  const Index *patch, *matmul; // there is one for each half of each plane
  const Buffer *inputs, *patch_results, *patch_sizes;
} Winograd;

static int side_loop(const Winograd *w, int side) {
  return (int)w->p.v.c.m.at[w->p.v.c.m.count - 2 + side];
}

// Sets the loops to the first result of the block's patch with this number.
static void go_to_patch(Winograd *w, const Index *patch) {
  Algebra *a = w->p.u.e->a;
  Builder *b = w->p.u.e->b;
  w->patch = patch;
  Indices place = ix_split_for_good(a, ix_add(a, w->first_patch, patch), w->grid);
  for (int side = 0; side < 2; side++) {
    const Index **at = &place.at[place.count - 2 + side];
    *at = ix_add(a, *at, ix_mul(a, ix_div(a, *at, w->dilations[side]), w->dilations[side]));
    const Index *extent = w->p.v.extents.at[side_loop(w, side)];
    if (ix_static(extent) == DYNAMIC &&
        ix_static(w->dilations[side]) > 1) { // A spare one repeats the first.
      MlirValue exists = ix_less(a, *at, extent);
      *at = ix_natural(a, s_select(b, exists, ix_value(a, *at), s_i64(b, 0)));
    }
  }
  for (int i = 0; i < place.count; i++)
    w->p.v.loops.at[w->p.v.c.m.at[i]] = place.at[i];
}

// Of a dynamic side it counts whole periods, so with a dilation some patches may be spare.
static const Index *patch_count(Winograd *w, int side) {
  Algebra *a = w->p.u.e->a;
  const Index *extent = w->p.v.extents.at[side_loop(w, side)];
  int64_t length = ix_static(extent);
  int64_t dilation = ix_static(w->dilations[side]);
  int64_t period = PATCH_SIDE * dilation;
  if (length == DYNAMIC)
    return ix_scale(a, ix_ceil_div(a, extent, period), dilation);
  return ix_constant(a, length / period * dilation + smaller(length % period, dilation));
}

// Along one side of the current patch: 2, or 1 if the second would lie past the end.
static const Index *result_count_along(Winograd *w, int side) {
  Algebra *a = w->p.u.e->a;
  const Index *extent = w->p.v.extents.at[side_loop(w, side)];
  if (ix_static(ix_mod(a, extent, ix_scale(a, w->dilations[side], PATCH_SIDE))) == 0)
    return ix_constant(a, PATCH_SIDE);
  const Index *second = ix_add(a, w->p.v.loops.at[side_loop(w, side)], w->dilations[side]);
  MlirValue exists =
      s_cast(w->p.u.e->b, "arith.extui", ix_less(a, second, extent), int_type(w->p.u.e->b, 64));
  return ix_offset(a, ix_natural(a, exists), 1);
}

//===- Inputs ---------------------------------------------------------------------------------===//

static Indices input_place(Winograd *w, const Index *plane, const Index *patch, const Index *term) {
  Emitter *e = w->p.u.e;
  const Index *length = merged_extent(e, w->p.v.extents, w->terms);
  return COPY(e->b, INDICES(plane, ix_add(e->a, ix_mul(e->a, patch, length), term)));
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
  p->v.loops.at[w->terms.at[w->terms.count - 1]] = channel;
  const Index *term = ix_join(e->a, select_indices(e->b, p->v.loops, w->terms),
                              select_indices(e->b, p->v.extents, w->terms));
  // Without a second result, the last tap would reach past the input. It repeats the one before.
  const Index *last_taps[2];
  for (int side = 0; side < 2; side++)
    last_taps[side] = ix_offset(e->a, result_count_along(w, side), 1);
  for (int i = 0; i < PLANES; i++) {
    const int taps[] = {i / INPUT_SIDE, i % INPUT_SIDE};
    for (int side = 0; side < 2; side++)
      p->v.loops.at[window_loop(&p->v.c, side)] =
          taps[side] < FILTER_SIDE ? ix_constant(e->a, taps[side]) : last_taps[side];
    d[i] = broadcast_to(e->b, matmul_operand(&p->v, 0).value, e->lanes);
    if (i % INPUT_SIDE == INPUT_SIDE - 1)
      transform_input_line(e->b, &d[i - (INPUT_SIDE - 1)], 1);
  }
  for (int x = 0; x < INPUT_SIDE; x++) {
    transform_input_line(e->b, &d[x], INPUT_SIDE);
    for (int i = x; i < PLANES; i += INPUT_SIDE)
      store_element(e, w->inputs, input_place(w, ix_constant(e->a, i), w->patch, term),
                    (Val){d[i]});
  }
  return carried;
}

static void transform_patch(Winograd *w) {
  MatmulView *v = &w->p.v;
  Emitter *e = v->e;
  Ints depth = {w->terms.at, w->terms.count - 1};
  Loop taps = open_loop(e, whole_span(e, merged_extent(e, v->extents, depth)), (Values){0});
  set_loops(v, depth, taps.counter);
  emit_vectors(e, whole_span(e, v->extents.at[w->terms.at[depth.count]]), w->p.u.lanes, (Values){0},
               transform_channels, w);
  close_loop(e, &taps, (Values){0});
}

//===- Matmuls -------------------------------------------------------------------------------===//

// The spare row keeps the matmuls' products from sharing the cache's sets.
static const Index *product_row(const Winograd *w, const Index *matmul) {
  return ix_mul(w->p.u.e->a, matmul, ix_offset(w->p.u.e->a, w->capacity, 1));
}

// The plane of the current matmul, and the place in all of K of a position in its half.
static Indices plane_and_term(Winograd *w, Indices k) {
  Algebra *a = w->p.u.e->a;
  const Index *halves = ix_constant(a, w->halves);
  const Index *first = ix_mul(a, ix_mod(a, w->matmul, halves), w->p.u.k.at[0]);
  const Index *plane = ix_div(a, w->matmul, halves);
  return COPY(w->p.u.e->b, INDICES(plane, ix_add(a, first, k.at[0])));
}

static Val transformed_input(Microkernel *u, const Index *row, Indices k) {
  Winograd *w = (Winograd *)u;
  const Index *patch = ix_sub(u->e->a, row, w->first_patch);
  k = plane_and_term(w, k);
  return load_element(u->e, w->inputs, input_place(w, k.at[0], patch, k.at[1]));
}

// A plane past the last is the first of the next tile along N.
static Indices filter_place(Microkernel *u, const Index *column, Indices k) {
  Winograd *w = (Winograd *)u;
  PackedMatmul *p = &w->p;
  Algebra *a = u->e->a;
  const Index *side = ix_constant(a, INPUT_SIDE);
  k = plane_and_term(w, k);
  Indices place = ix_split(a, k.at[0], INDICES(side, side, side));
  for (int i = 0; i < 2; i++)
    p->v.loops.at[window_loop(&p->v.c, i)] =
        ix_add(a, place.at[i + 1], ix_div(a, place.at[i + 1], ix_constant(a, 2)));
  set_loops(&p->v, w->terms, k.at[1]);
  p->v.loops.at[p->v.c.n] = ix_add(a, column, ix_scale(a, place.at[0], u->tile.nr));
  return packed_index(u->e, p->unpack, operand_index(u->e, &p->v.g, 1, p->v.loops));
}

static void multiply_planes(Winograd *w, Span tiles) {
  Microkernel *u = &w->p.u;
  Emitter *e = u->e;
  const Index *count = ix_constant(e->a, (int64_t)PLANES * w->halves);
  Loop matmuls = open_loop(e, whole_span(e, count), (Values){0});
  w->matmul = ix_offset(e->a, matmuls.counter, w->halves);
  Loop loop = open_loop(e, tiles, VALUES(panel_address(u, u->first_column)));
  w->matmul = matmuls.counter;
  TileRows rows = rows_of_tile(u, loop.counter);
  u->first_acc_row =
      ix_add(e->a, product_row(w, w->matmul), ix_sub(e->a, rows.first, w->first_patch));
  close_loop(e, &loop, VALUES(emit_microkernel(u, rows, loop.carried.at[0])));
  close_loop(e, &matmuls, (Values){0});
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

// Leaves the patch's results at the start of the first two lines of `m`, and gives the greatest
// magnitude among the products.
static MlirValue transform_half(Winograd *w, int half, const Index *column, MlirValue *m) {
  Emitter *e = w->p.u.e;
  MlirValue largest[INPUT_SIDE];
  for (int x = 0; x < INPUT_SIDE; x++) {
    for (int i = x; i < PLANES; i += INPUT_SIDE) {
      const Index *row = product_row(w, ix_constant(e->a, (int64_t)i * w->halves + half));
      m[i] = load_element(e, w->p.u.accs, INDICES(ix_add(e->a, row, w->patch), column)).value;
      MlirValue size = s_unary(e->b, "math.absf", m[i]);
      largest[x] = i == x ? size : larger(e->b, largest[x], size);
    }
    largest[0] = x == 0 ? largest[0] : larger(e->b, largest[0], largest[x]);
    transform_result_line(e->b, &m[x], INPUT_SIDE);
  }
  for (int y = 0; y < PATCH_SIDE; y++)
    transform_result_line(e->b, &m[(ptrdiff_t)y * INPUT_SIDE], 1);
  return largest[0];
}

typedef struct {
  Loop sides[2];
  const Index *corner[2];
} PatchLoops;

// Over those of the patch's results that exist.
static PatchLoops open_patch(Winograd *w) {
  MatmulView *v = &w->p.v;
  Emitter *e = v->e;
  PatchLoops loops;
  for (int side = 0; side < 2; side++) {
    loops.corner[side] = v->loops.at[side_loop(w, side)];
    Span span = {ix_constant(e->a, 0), result_count_along(w, side), ix_constant(e->a, PATCH_SIDE)};
    loops.sides[side] = open_loop(e, span, (Values){0});
    w->in_patch[side] = loops.sides[side].counter;
    v->loops.at[side_loop(w, side)] =
        ix_add(e->a, loops.corner[side], ix_mul(e->a, w->in_patch[side], w->dilations[side]));
  }
  return loops;
}

static void close_patch(Winograd *w, PatchLoops *loops) {
  for (int side = 1; side >= 0; side--) {
    close_loop(w->p.v.e, &loops->sides[side], (Values){0});
    w->p.v.loops.at[side_loop(w, side)] = loops->corner[side];
  }
}

static Indices place_in_patch(Winograd *w, const Index *column) {
  Microkernel *u = &w->p.u;
  return COPY(u->e->b,
              INDICES(w->in_patch[0], w->in_patch[1], ix_sub(u->e->a, column, u->first_column)));
}

static void mend_patch(Winograd *w, const Index *column, MlirValue largest) {
  Emitter *e = w->p.u.e;
  PatchLoops loops = open_patch(w);
  w->p.v.loops.at[w->p.v.c.n] = column;
  Indices at = place_in_patch(w, column);
  WinogradResult found = {load_element(e, w->patch_results, at).value,
                          load_element(e, w->patch_sizes, at).value, largest};
  store_element(e, w->patch_results, at, (Val){checked_winograd_result(&w->p.v, found)});
  close_patch(w, &loops);
}

static Values transform_products(Emitter *e, const Index *column, Values carried, void *data) {
  Winograd *w = data;
  Builder *b = e->b;
  const Index *in_tile = ix_sub(e->a, column, w->p.u.first_column);
  MlirValue m[2][PLANES];
  MlirValue largest = transform_half(w, 0, in_tile, m[0]);
  if (w->halves > 1)
    largest = larger(b, largest, transform_half(w, 1, in_tile, m[1]));
  MlirValue are_sound = {0};
  for (int i = 0; i < PATCH_SIDE * PATCH_SIDE; i++) {
    int place = i / PATCH_SIDE * INPUT_SIDE + i % PATCH_SIDE;
    WinogradResult found = {m[0][place], s_unary(b, "math.absf", m[0][place]), largest};
    if (w->halves > 1) {
      found.sum = s_add(b, found.sum, m[1][place]);
      found.size = s_add(b, found.size, s_unary(b, "math.absf", m[1][place]));
    }
    Indices at =
        INDICES(ix_constant(e->a, i / PATCH_SIDE), ix_constant(e->a, i % PATCH_SIDE), in_tile);
    store_element(e, w->patch_results, at, (Val){found.sum});
    store_element(e, w->patch_sizes, at, (Val){found.size});
    MlirValue is_sound = is_plainly_sound(b, found);
    are_sound = i ? s_and(b, are_sound, is_sound) : is_sound;
  }
  struct Element *elements = e->elements;
  Control doubt = begin_if(b, s_not(b, reduce_lanes(b, "and", are_sound)), (Types){0});
  mend_patch(w, column, largest);
  end_control(b, &doubt, (Values){0});
  e->elements = elements;
  return carried;
}

static Values epilogue_vector(Emitter *e, const Index *column, Values carried, void *data) {
  Winograd *w = data;
  w->p.v.loops.at[w->p.v.c.n] = column;
  store_epilogue(&w->p, load_element(e, w->patch_results, place_in_patch(w, column)).value);
  return carried;
}

static void store_patch(Winograd *w, const Index *n_tile) {
  PackedMatmul *p = &w->p;
  Emitter *e = p->u.e;
  Span columns = block_span(e, p->v.extents.at[p->v.c.n], n_tile, p->u.tile.nr);
  emit_vectors(e, columns, p->u.lanes, (Values){0}, transform_products, w);
  PatchLoops loops = open_patch(w);
  emit_vectors(e, columns, epilogue_lanes(p), (Values){0}, epilogue_vector, w);
  close_patch(w, &loops);
}

//===- Tasks ----------------------------------------------------------------------------------===//

static void reserve_scratch(Winograd *w) {
  PackedMatmul *p = &w->p;
  Algebra *a = p->u.e->a;
  MlirValue like = result(p->v.g.op, 0);
  const Index *planes = ix_constant(a, PLANES);
  const Index *width = ix_constant(a, p->u.tile.nr);
  const Index *two = ix_constant(a, PATCH_SIDE);
  const Index *plane =
      ix_offset(a, ix_mul(a, w->capacity, ix_scale(a, p->u.k.at[0], w->halves)), PLANE_GAP);
  w->inputs = scratch_buffer(p->kernel, like, INDICES(planes, plane));
  p->u.accs = scratch_buffer(p->kernel, like,
                             INDICES(product_row(w, ix_scale(a, planes, w->halves)), width));
  w->patch_results = scratch_buffer(p->kernel, like, INDICES(two, two, width));
  w->patch_sizes = scratch_buffer(p->kernel, like, INDICES(two, two, width));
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
  transform_patch(w);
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
  w.grid = select_indices(e->b, p->v.extents, (Ints){p->v.c.m.at, p->v.c.m.count - 2});
  for (int side = 0; side < 2; side++) {
    w.dilations[side] = ix_constant(e->a, window_dilation(e->b, &p->v.g, &p->v.c, side));
    PUSH(e->b, w.grid, patch_count(&w, side));
  }
  p->u.m = ix_product(e->a, w.grid);
  w.terms = loops_beside_window(e->b, &p->v.c);
  int64_t terms = ix_static(merged_extent(e, p->v.extents, w.terms));
  w.halves = terms % 2 ? 1 : 2;
  p->u.k = COPY(e->b, INDICES(ix_constant(e->a, terms / w.halves)));
  p->u.lhs = transformed_input;
  p->u.rhs = filter_place;

  const Index *tiles = m_tile_count(&p->u);
  int64_t block = k->config.mc / k->config.tile.mr;
  int64_t task_tiles = k->config.nc / k->config.tile.nr;
  const Index *n_tiles = ix_ceil_div(e->a, p->v.n, k->config.tile.nr);
  w.capacity = ix_constant(e->a, block * p->u.tile.mr);
  reserve_scratch(&w);
  share_prefetching(&p->u, ix_constant(e->a, block));

  // For many threads, repeating the inputs' transform costs less than reading the filter again.
  const Index *rows = ix_mul(e->a, p->v.batch, ix_ceil_div(e->a, tiles, block));
  const Index *width =
      block_for_threads(k, (ThreadBlock){ix_mul(e->a, rows, n_tiles), task_tiles, 4});
  const Index *n_blocks = ix_div_up(e->a, n_tiles, width);
  const Index *height = block_for_threads(
      k, (ThreadBlock){ix_product(e->a, INDICES(p->v.batch, n_blocks, tiles)), block, 2});
  Indices grid = INDICES(p->v.batch, n_blocks, ix_div_up(e->a, tiles, height));
  Loop tasks = open_tasks(k, ix_product(e->a, grid));
  Indices task = ix_split_for_good(e->a, tasks.counter, grid);
  set_loops(&p->v, p->v.c.batch, task.at[0]);
  Span block_tiles = block_span_of(e, tiles, task.at[2], height);
  emit_task(&w, block_tiles, block_span_of(e, n_tiles, task.at[1], width));
  close_tasks(k, &tasks);
}
