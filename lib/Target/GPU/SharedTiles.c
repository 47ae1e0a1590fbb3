// The loops of a matrix product or a convolution, on any GPU.
#include "Target/GPU/SharedTiles.h"

enum {
  GROUP = 4,          // neighbouring lines of one thread, which it can load in one access
  STEP_BYTES = 64,    // of the depth that is in shared memory at a time
  TYPICAL_SIZE = 512, // stands for one that is known only at run time
  ENOUGH_BLOCKS = 32,
  MAX_TOTAL_WORDS = 64,
  RUN_TERMS = 256,
  MAX_RUN_TERMS = 400,
  MAX_DEPTH_WITH_CUT_LOOPS = 16384, // a thread runs up to four iterations for each step
};

const Index *own_line(GpuKernel *k, Tiling tiling, Side side, const Index *number) {
  Algebra *a = k->e.a;
  const Index *width = ix_constant(a, tiling.threads[RIGHT]);
  const Index *thread = side == LEFT ? ix_div(a, k->thread, width) : ix_mod(a, k->thread, width);
  const Index *group = ix_constant(a, tiling.lines[side] % GROUP ? tiling.lines[side] : GROUP);
  const Index *groups =
      ix_add(a, ix_scale(a, ix_div(a, number, group), tiling.threads[side]), thread);
  return ix_add(a, ix_mul(a, groups, group), ix_mod(a, number, group));
}

Buffer *tile_buffer(GpuKernel *k, Tiling tiling, Side side, int steps, MlirType element) {
  // The spare lines spread the steps of one line over the banks.
  Buffer *tile = shared_buffer(k, element, INTS(steps, block_lines(tiling, side) + GROUP));
  tile->sizes.at[1] = ix_constant(k->e.a, block_lines(tiling, side));
  return tile;
}

Values zero_totals(GpuKernel *k, Tiling tiling, MlirType type) {
  MlirValue zero = s_float(k->e.b, type, 0);
  Values totals = {0};
  for (int i = 0; i < tiling.lines[LEFT] * tiling.lines[RIGHT]; i++)
    PUSH(k->e.b, totals, zero);
  return totals;
}

void copy_tile(Product *p, Side side, const Buffer *tile, Cell corner, const Index *first_step) {
  GpuKernel *k = p->k;
  Emitter *e = &k->e;
  const Factor *f = &p->factors[side];
  const Index *count = ix_product(e->a, tile->sizes);
  Loop loop = open_loop(e, whole_span(e, ix_ceil_div(e->a, count, k->f.threads)), (Values){0});
  const Index *position = ix_add(e->a, ix_scale(e->a, loop.counter, k->f.threads), k->thread);
  position = clamped(k, position, count);
  Indices sizes = f->is_depth_minor ? INDICES(tile->sizes.at[1], tile->sizes.at[0]) : tile->sizes;
  Indices split = ix_split(e->a, position, sizes);
  Indices at = f->is_depth_minor ? INDICES(split.at[1], split.at[0]) : split;
  const Index *step = ix_add(e->a, first_step, at.at[0]);
  const Index *line = ix_add(e->a, side == LEFT ? corner.row : corner.column, at.at[1]);
  line = clamped(k, line, f->lines);
  MlirValue value = factor_at(p, side, corner.matrix, line, clamped(k, step, p->depth)).value;
  if (!same_type(type_of(value), tile->element))
    value = s_cast(e->b, "arith.extf", value, tile->element);
  MlirValue is_inside = ix_less(e->a, step, p->depth);
  value = s_select(e->b, is_inside, value, s_float(e->b, tile->element, 0));
  store_element(e, tile, at, (Val){value});
  close_loop(e, &loop, (Values){0});
}

static Values load_lines(GpuKernel *k, Tiling tiling, Side side, const Buffer *tile,
                         const Index *step) {
  Emitter *e = &k->e;
  Values values = {0};
  bool has_quads =
      k->target->load_quad && tiling.lines[side] % GROUP == 0 && bit_width(tile->element) == 32;
  while (values.count < tiling.lines[side]) {
    Indices at = INDICES(step, own_line(k, tiling, side, ix_constant(e->a, values.count)));
    if (has_quads)
      APPEND(e->b, values,
             k->target->load_quad(&k->f, tile->data, ix_value(e->a, offset_in(e, tile, at))));
    else
      PUSH(e->b, values, load_element(e, tile, at).value);
  }
  return values;
}

Values multiply_tiles(GpuKernel *k, Tiling tiling, const Buffer *left, const Index *first_step,
                      const Buffer *right, Values totals) {
  Emitter *e = &k->e;
  Loop loop = open_loop(e, whole_span(e, right->sizes.at[0]), totals);
  Values x = load_lines(k, tiling, LEFT, left, ix_add(e->a, first_step, loop.counter));
  Values y = load_lines(k, tiling, RIGHT, right, loop.counter);
  Values next = {0};
  for (int i = 0; i < totals.count; i++)
    PUSH(e->b, next, s_fma(e->b, x.at[i / y.count], y.at[i % y.count], loop.carried.at[i]));
  return close_loop(e, &loop, next);
}

// Starts from zero. A round takes as many steps as the tiles hold.
static Values multiply_rounds(Product *p, Tiling tiling, Buffer *const *tiles, Cell corner,
                              Span rounds) {
  GpuKernel *k = p->k;
  Emitter *e = &k->e;
  Loop loop = open_loop(e, rounds, zero_totals(k, tiling, p->total_type));
  const Index *first_step = ix_mul(e->a, loop.counter, tiles[LEFT]->sizes.at[0]);
  k->target->barrier(&k->f);
  for (Side side = LEFT; side <= RIGHT; side++)
    copy_tile(p, side, tiles[side], corner, first_step);
  k->target->barrier(&k->f);
  const Index *first = ix_constant(e->a, 0);
  return close_loop(e, &loop,
                    multiply_tiles(k, tiling, tiles[LEFT], first, tiles[RIGHT], loop.carried));
}

// Rounding errors grow with the length of a sum, so a deep product is summed in runs.
Values multiply_block(Product *p, Tiling tiling, Buffer *const *tiles, Cell corner) {
  Emitter *e = &p->k->e;
  int64_t steps = ix_static(tiles[LEFT]->sizes.at[0]);
  const Index *rounds = ix_ceil_div(e->a, p->depth, steps);
  if (ix_static(p->depth) != DYNAMIC && ix_static(p->depth) <= MAX_RUN_TERMS)
    return multiply_rounds(p, tiling, tiles, corner, whole_span(e, rounds));
  Span runs = whole_span(e, ix_ceil_div(e->a, rounds, RUN_TERMS / steps));
  Loop loop = open_loop(e, runs, zero_totals(p->k, tiling, p->total_type));
  Values totals = multiply_rounds(p, tiling, tiles, corner,
                                  block_span(e, rounds, loop.counter, RUN_TERMS / steps));
  for (int i = 0; i < totals.count; i++)
    totals.at[i] = s_add(e->b, loop.carried.at[i], totals.at[i]);
  return close_loop(e, &loop, totals);
}

// Registers cannot be indexed, so a loop takes the first few totals and moves the others up. The
// ops behind the product are then emitted only those few times.
void store_totals(Product *p, Tiling tiling, Cell corner, Values totals) {
  GpuKernel *k = p->k;
  Emitter *e = &k->e;
  int few = tiling.lines[RIGHT] % GROUP ? tiling.lines[RIGHT] : GROUP;
  Indices turns =
      INDICES(ix_constant(e->a, tiling.lines[LEFT]), ix_constant(e->a, tiling.lines[RIGHT] / few));
  Loop loop = open_loop(e, whole_span(e, ix_product(e->a, turns)), totals);
  Indices turn = ix_split(e->a, loop.counter, turns);
  const Index *row = ix_add(e->a, corner.row, own_line(k, tiling, LEFT, turn.at[0]));
  const Index *first = own_line(k, tiling, RIGHT, ix_scale(e->a, turn.at[1], few));
  MlirValue has_row = ix_less(e->a, row, p->factors[LEFT].lines);
  for (int i = 0; i < few; i++) {
    const Index *column = ix_offset(e->a, ix_add(e->a, corner.column, first), i);
    MlirValue is_inside = s_and(e->b, has_row, ix_less(e->a, column, p->factors[RIGHT].lines));
    Guard guard = begin_guard(k, is_inside, (Types){0});
    store_total(p, (Cell){corner.matrix, row, column}, loop.carried.at[i]);
    end_guard(k, &guard, (Values){0}, (Values){0});
  }
  Values rest = {0};
  for (int i = 0; i < totals.count; i++)
    PUSH(e->b, rest, loop.carried.at[i + few < totals.count ? i + few : i]);
  close_loop(e, &loop, rest);
}

//===- Whole products -------------------------------------------------------------------------===//

static const Tiling tilings[] = {
    {{8, 8}, {4, 4}}, {{4, 16}, {2, 4}}, {{16, 4}, {4, 2}}, {{8, 8}, {4, 8}},
    {{8, 8}, {8, 4}}, {{8, 8}, {8, 8}},  {{16, 8}, {8, 8}},
};

static double size_or_typical(const Index *size) {
  return ix_static(size) == DYNAMIC ? TYPICAL_SIZE : (double)ix_static(size);
}

// Counts the loads of one step, padding included. A copy costs a load and a store, and idle
// processors cost as much as busy ones.
static double estimate_cost(const Product *p, Tiling tiling) {
  double blocks = size_or_typical(p->matrices);
  double loads = 0;
  for (Side side = LEFT; side <= RIGHT; side++) {
    int lines = block_lines(tiling, side);
    blocks *= (double)(int64_t)((size_or_typical(p->factors[side].lines) + lines - 1) / lines);
    loads += lines * (tiling.threads[!side] + 2);
  }
  return loads * (blocks < ENOUGH_BLOCKS ? ENOUGH_BLOCKS : blocks);
}

static Tiling choose_tiling(const Product *p) {
  Tiling best = tilings[0];
  for (int i = 1; i < COUNT(tilings); i++) {
    int words = tilings[i].lines[LEFT] * tilings[i].lines[RIGHT] * bit_width(p->total_type) / 32;
    if (words <= MAX_TOTAL_WORDS && estimate_cost(p, tilings[i]) < estimate_cost(p, best))
      best = tilings[i];
  }
  return best;
}

void emit_tiles(GpuKernel *k, MlirOperation contraction) {
  Algebra *a = k->e.a;
  Product p = read_product(k, contraction);
  if (k->target->emit_product && k->target->emit_product(&p))
    return;
  if (k->target->has_cut_loops && ix_static(p.depth) > MAX_DEPTH_WITH_CUT_LOOPS) {
    emit_elements(k); // where a team shares the steps
    return;
  }
  Tiling tiling = choose_tiling(&p);
  Indices grid = INDICES(p.matrices, NULL, NULL);
  for (Side side = LEFT; side <= RIGHT; side++)
    grid.at[1 + side] = ix_ceil_div(a, p.factors[side].lines, block_lines(tiling, side));
  open_grid(k, tiling.threads[LEFT] * tiling.threads[RIGHT], ix_product(a, grid));
  int steps = STEP_BYTES * 8 / bit_width(p.total_type);
  Buffer *tiles[2];
  for (Side side = LEFT; side <= RIGHT; side++)
    tiles[side] = tile_buffer(k, tiling, side, steps, p.total_type);
  Indices block = ix_split(a, k->workgroup, grid);
  Cell corner = {block.at[0], ix_scale(a, block.at[1], block_lines(tiling, LEFT)),
                 ix_scale(a, block.at[2], block_lines(tiling, RIGHT))};
  store_totals(&p, tiling, corner, multiply_block(&p, tiling, tiles, corner));
}
