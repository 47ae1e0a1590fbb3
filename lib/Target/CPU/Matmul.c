// The tasks of a matrix product or a convolution.
//
// A task takes one tile of rows past a group of panels, and hands its accumulators to the ops that
// were fused behind the product. Neighbouring tasks take the other tiles of a block of rows past
// the same group, which stays in the cache, and prefetch the next group bit by bit.
#include "Target/CPU/Matmul.h"
#include "Dialect/Tallow/Attributes.h"

#include <mlir-c/BuiltinAttributes.h>

enum {
  RUN_TERMS = 256,
  // Shallow panels go in groups, so that results are written in runs of several cache lines.
  GROUP_BYTES = 64 * 1024,
  MIN_GROUP_TILES = 22, // with fewer, a group's first tile would wait too long for its weights
  MOST_FINISHING_VECTORS = 3,
  // A block of rows should stay in the second-level cache, but each block reads every panel anew.
  BLOCK_BYTES = 256 * 1024,
  MIN_BLOCK_ROWS = 132,
  MAX_BLOCK_ROWS = 264,
};

static Indices pick(Builder *b, Indices all, Ints positions) {
  Indices picked = {0};
  for (int i = 0; i < positions.count; i++)
    PUSH(b, picked, all.at[positions.at[i]]);
  return picked;
}

void set_loops(Product *p, Ints loops, const Index *position) {
  Emitter *e = p->k->e;
  Indices coordinates = ix_split(e->a, position, pick(e->b, p->extents, loops));
  for (int i = 0; i < loops.count; i++)
    p->loops.at[loops.at[i]] = coordinates.at[i];
}

//===- The operands ---------------------------------------------------------------------------===//

static Indices operand_at(Product *p, int position, Indices step) {
  for (int i = 0; i < step.count; i++)
    p->loops.at[p->c.depth.at[i]] = step.at[i];
  return operand_index(p->k->e, &p->g, position, p->loops);
}

static Val left_element(Tiling *t, const Index *row, Indices step) {
  Product *p = (Product *)t;
  set_loops(p, p->c.rows, ix_add(t->e->a, p->first_row, row));
  return element_at(t->e, p->g.operands.at[0], operand_at(p, 0, step));
}

static Indices right_place(Tiling *t, const Index *column, Indices step) {
  Product *p = (Product *)t;
  p->loops.at[p->c.column] = ix_add(t->e->a, p->first_column, column);
  return packed_index(t->e, p->unpack, operand_at(p, 1, step));
}

MlirOperation find_contraction(Ops ops) {
  for (int i = 0; i < ops.count; i++)
    if (get_attr(ops.at[i], ATTR_TILE).ptr)
      return ops.at[i];
  return (MlirOperation){0};
}

Product read_packed_product(KernelCode *k) {
  Emitter *e = k->e;
  Builder *b = e->b;
  MlirOperation op = find_contraction(k->ops);
  Product p = {{e, .run_terms = RUN_TERMS, .left = left_element, .right = right_place},
               k,
               read_generic(b, op)};
  Tiling *t = &p.t;
  Ints tile = attr_ints(b, get_attr(op, ATTR_TILE));
  t->acc_type = element_of(result(op, 0));
  t->lanes = 8 * k->target->vector_bytes / bit_width(t->acc_type);
  bool matches = match_contraction(b, &p.g, &p.c) && p.c.column >= 0;
  p.unpack = matches ? definer(p.g.operands.at[1]) : (MlirOperation){0};
  if (get_attr(op, ATTR_WINOGRAD).ptr && op_is(p.unpack, "tensor.extract_slice"))
    p.unpack = definer(operand(p.unpack, 0));
  if (tile.count != 2 || tile.at[0] < 1 || tile.at[1] < 1 || tile.at[1] % t->lanes ||
      !op_is(p.unpack, "linalg.unpack"))
    fail(b, "'%s' is on an op that tallow-cpu-pack-operands has not packed", ATTR_TILE);
  t->height = (int)tile.at[0];
  t->width = (int)tile.at[1];
  t->packed = buffer_of(e, operand(p.unpack, 0));
  for (int loop = 0; loop < p.g.loops; loop++) {
    PUSH(b, p.extents, loop_extent(e, &p.g, loop));
    PUSH(b, p.loops, ix_constant(e->a, 0));
  }
  t->rows = ix_product(e->a, pick(b, p.extents, p.c.rows));
  t->depth = pick(b, p.extents, p.c.depth);
  t->has_streams = attr_ints(b, get_attr(p.unpack, "inner_dims_pos")).count > 1 &&
                   ix_static(t->depth.at[t->depth.count - 1]) % TILE_STEPS == 0;
  t->first_acc = p.first_row = p.first_column = ix_constant(e->a, 0);
  p.matrices = ix_product(e->a, pick(b, p.extents, p.c.batch));
  p.panels = ix_ceil_div(e->a, p.extents.at[p.c.column], t->width);
  return p;
}

//===- What follows the product ---------------------------------------------------------------===//

static bool is_zero(MlirValue value) {
  MlirOperation op = definer(value);
  return op_is(op, "arith.constant") && mlirAttributeIsAFloat(get_attr(op, "value")) &&
         mlirFloatAttrGetValueDouble(get_attr(op, "value")) == 0;
}

void finish_element(Product *p, MlirValue acc) {
  KernelCode *k = p->k;
  Emitter *e = k->e;
  struct Element *elements = e->elements;
  Indices at = operand_index(e, &p->g, 2, p->loops);
  MlirValue initial = element_at(e, p->g.operands.at[2], at).value;
  acc = broadcast_to(e->b, acc, e->lanes);
  if (!is_zero(initial))
    acc = s_add(e->b, broadcast_to(e->b, initial, e->lanes), acc);
  remember_element(e, result(p->g.op, 0), NULL, (Val){acc});
  at = forward_index(e, result(p->g.op, 0), at, k->results.at[0]);
  store_element(e, k->outputs.at[0], at, element_at(e, k->results.at[0], at));
  e->elements = elements;
}

int finishing_lanes(const Product *p) {
  const Tiling *t = &p->t;
  if (t->e->vector_lanes == 1)
    return 1;
  int64_t columns = ix_static(p->extents.at[p->c.column]);
  for (int lanes = t->width; lanes > t->lanes; lanes -= t->lanes)
    if (lanes <= MOST_FINISHING_VECTORS * t->lanes && t->width % lanes == 0 && columns != DYNAMIC &&
        columns % lanes == 0)
      return lanes;
  return t->lanes;
}

typedef struct {
  Product *p;
  const Index *row; // in the tile
} Finish;

static Values finish_vector(Emitter *e, const Index *column, Values carried, void *data) {
  Finish *f = data;
  Product *p = f->p;
  p->loops.at[p->c.column] = column;
  Indices in_tile = INDICES(f->row, ix_sub(e->a, column, p->first_column));
  finish_element(p, load_element(e, p->t.accs, in_tile).value);
  return carried;
}

// The fused ops' operands that are as large as the result, such as a residual.
static Buffers list_large_operands(const Product *p) {
  KernelCode *k = p->k;
  Emitter *e = k->e;
  const Index *count = ix_product(e->a, k->outputs.at[0]->sizes);
  MlirValue left = p->g.operands.at[0];
  while (definer(left).ptr && operand_count(definer(left)))
    left = operand(definer(left), 0);
  Values arguments = arguments_of(e->b, body_of(k->source));
  Buffers large = {0};
  for (int i = 0; i < arguments.count; i++) {
    Buffer *buffer = map_get(&e->buffers, arguments.at[i].ptr);
    if (buffer && buffer != p->t.packed && !same_value(arguments.at[i], left) &&
        ix_product(e->a, buffer->sizes) == count)
      PUSH(e->b, large, buffer);
  }
  return large;
}

// The lines that the fused ops will touch arrive while the tile is multiplied. A large operand is
// taken to be laid out as the result is.
static void prefetch_results(Product *p, TileRows rows, const Index *panel) {
  KernelCode *k = p->k;
  Emitter *e = k->e;
  Buffers buffers = list_large_operands(p);
  if (!buffers.count)
    return;
  PUSH(e->b, buffers, k->outputs.at[0]);
  Loop loop = open_loop(e, whole_span(e, rows.count), (Values){0});
  set_loops(p, p->c.rows, ix_add(e->a, p->first_row, ix_add(e->a, rows.first, loop.counter)));
  p->loops.at[p->c.column] = ix_scale(e->a, panel, p->t.width);
  Indices at = operand_index(e, &p->g, 2, p->loops);
  at = forward_index(e, result(p->g.op, 0), at, k->results.at[0]);
  for (int i = 0; i < buffers.count; i++)
    prefetch_elements(e, buffers.at[i], offset_in(e, k->outputs.at[0], at), p->t.width, 0);
  close_loop(e, &loop, (Values){0});
}

static MlirValue emit_tile(Product *p, TileRows rows, const Index *panel, MlirValue ahead) {
  Emitter *e = p->k->e;
  p->first_column = ix_scale(e->a, panel, p->t.width);
  ahead = multiply_tile(&p->t, rows, ahead);
  Span columns = block_span(e, p->extents.at[p->c.column], panel, p->t.width);
  Loop loop = open_loop(e, whole_span(e, rows.count), (Values){0});
  set_loops(p, p->c.rows, ix_add(e->a, p->first_row, ix_add(e->a, rows.first, loop.counter)));
  emit_vectors(e, columns, finishing_lanes(p), (Values){0}, finish_vector,
               &(Finish){p, loop.counter});
  close_loop(e, &loop, (Values){0});
  return ahead;
}

//===- Tasks ----------------------------------------------------------------------------------===//

int64_t even_share(const Index *count, int64_t most) {
  int64_t known = ix_static(count);
  if (known <= 0)
    return most;
  int64_t parts = (known + most - 1) / most;
  return (known + parts - 1) / parts;
}

static int64_t clamp(int64_t x, int64_t least, int64_t most) {
  return x < least ? least : x > most ? most : x;
}

static void reserve_accs(Product *p) {
  Algebra *a = p->k->e->a;
  Indices sizes = INDICES(ix_constant(a, p->t.height), ix_constant(a, p->t.width));
  p->t.accs = scratch_buffer(p->k, result(p->g.op, 0), sizes);
}

void emit_product(KernelCode *k) {
  Emitter *e = k->e;
  Algebra *a = e->a;
  Product p = read_packed_product(k);
  reserve_accs(&p);
  const Index *depth = ix_product(a, p.t.depth);
  int64_t row_bytes = ix_static(depth) > 0 ? ix_static(depth) * bit_width(p.t.acc_type) / 8 : 0;
  int64_t block_rows =
      clamp(row_bytes ? BLOCK_BYTES / row_bytes : MAX_BLOCK_ROWS, MIN_BLOCK_ROWS, MAX_BLOCK_ROWS);
  const Index *tiles = tile_count(&p.t);
  int64_t most_tiles = (block_rows + p.t.height - 1) / p.t.height;
  // There is always a block, so that the tiles can be divided by their number.
  const Index *blocks = ix_offset(a, ix_div(a, tiles, ix_constant(a, most_tiles + 1)), 1);
  const Index *block_tiles = ix_div(a, ix_add(a, tiles, ix_offset(a, blocks, -1)), blocks);
  bool has_groups =
      row_bytes && (ix_static(tiles) == DYNAMIC || ix_static(tiles) > MIN_GROUP_TILES);
  int64_t group = has_groups ? GROUP_BYTES / row_bytes / p.t.width : 1;
  group = even_share(p.panels, group > 1 ? group : 1);

  Indices grid = INDICES(p.matrices, blocks, ix_ceil_div(a, p.panels, group), block_tiles);
  Loop tasks = open_tasks(k, ix_product(a, grid));
  Indices task = ix_split(a, tasks.counter, grid);
  const Index *tile = ix_add(a, ix_mul(a, task.at[1], block_tiles), task.at[3]);
  Control exists = begin_if(e->b, ix_less(a, tile, tiles), (Types){0});
  set_loops(&p, p.c.batch, task.at[0]);
  TileRows rows = rows_of_tile(&p.t, tile);

  const Index *rounds = ix_scale(a, ix_div(a, depth, ix_constant(a, TILE_STEPS)), group);
  const Index *share = ix_mul(a, rounds, share_prefetching(&p.t, block_tiles));
  MlirValue ahead =
      panel_address(&p.t, ix_scale(a, ix_offset(a, task.at[2], 1), group * p.t.width));
  ahead = offset_pointer(e->b, ahead, ix_value(a, ix_mul(a, share, task.at[3])));
  Loop panels = open_loop(e, block_span(e, p.panels, task.at[2], group), VALUES(ahead));
  if (group > 1)
    prefetch_results(&p, rows, panels.counter);
  close_loop(e, &panels, VALUES(emit_tile(&p, rows, panels.counter, panels.carried.at[0])));
  end_control(e->b, &exists, (Values){0});
  close_tasks(k, &tasks);
}

Indices product_shape(KernelCode *k) {
  Product p = read_packed_product(k);
  Indices shape = {0};
  APPEND(k->e->b, shape, INDICES(p.matrices, p.t.rows));
  return shape;
}

void emit_product_rows(KernelCode *k, RowBlock block) {
  Emitter *e = k->e;
  Product p = read_packed_product(k);
  reserve_accs(&p);
  p.first_row = block.first_row;
  p.t.rows = block.rows;
  p.t.depth_end = block.depth_end;
  set_loops(&p, p.c.batch, block.matrix);
  share_prefetching(&p.t, tile_count(&p.t));
  Span needed = whole_span(e, p.panels);
  if (block.column_end)
    needed.end = ix_ceil_div(e->a, block.column_end, p.t.width);
  Loop panels = open_loop(e, needed, (Values){0});
  MlirValue ahead =
      panel_address(&p.t, ix_scale(e->a, ix_offset(e->a, panels.counter, 1), p.t.width));
  Loop tiles = open_loop(e, whole_span(e, tile_count(&p.t)), VALUES(ahead));
  TileRows rows = rows_of_tile(&p.t, tiles.counter);
  close_loop(e, &tiles, VALUES(emit_tile(&p, rows, panels.counter, tiles.carried.at[0])));
  close_loop(e, &panels, (Values){0});
}
