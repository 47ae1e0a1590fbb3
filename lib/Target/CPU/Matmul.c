// The tasks of a matmul or a convolution.
//
// A task takes one tile of MR rows past a block of NC columns, and hands the accumulators to the
// epilogue. Neighbouring tasks take the other tiles of a block of MC rows past the same columns,
// which stay in the cache, and prefetch the next block of columns bit by bit.
#include "Target/CPU/Matmul.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"

enum { MAX_EPILOGUE_VECTORS = 3, DECODING_UNROLL = 8, MIN_NARROWED_BYTES = 128 * 1024 };

static void set_k(PackedMatmul *p, Indices k) {
  for (int i = 0; i < k.count; i++)
    p->v.loops.at[p->v.c.k.at[i]] = k.at[i];
}

static void set_row(PackedMatmul *p, const Index *row) {
  set_loops(&p->v, p->v.c.m, ix_add(p->v.e->a, p->first_row, row));
}

static Val lhs_element(Microkernel *u, const Index *row, Indices k) {
  PackedMatmul *p = (PackedMatmul *)u;
  set_row(p, row);
  set_k(p, k);
  return matmul_operand(&p->v, 0);
}

static Indices rhs_position(Microkernel *u, const Index *column, Indices k) {
  PackedMatmul *p = (PackedMatmul *)u;
  p->v.loops.at[p->v.c.n] = column;
  set_k(p, k);
  Indices at = operand_index(u->e, &p->v.g, 1, p->v.loops);
  MlirOperation view = definer(p->v.g.operands.at[1]);
  return packed_index(u->e, p->unpack,
                      view.ptr == p->unpack.ptr ? at : picked_index(u->e, view, at));
}

static MlirValue decoded_rhs(Microkernel *u, const Index *column, Indices k) {
  PackedMatmul *p = (PackedMatmul *)u;
  p->v.loops.at[p->v.c.n] = column;
  set_k(p, k);
  return matmul_operand(&p->v, 1).value;
}

static Indices start_of_panel(Microkernel *u, const Index *column, Indices k) {
  (void)k;
  return COPY(u->e->b, INDICES(ix_div(u->e->a, column, ix_constant(u->e->a, u->panel_width))));
}

static void move_to_block(PackedMatmul *p, const Index *row, const Index *column, Indices k) {
  set_row(p, row);
  p->v.loops.at[p->v.c.n] = column;
  set_k(p, k);
}

static MlirValue begin_block(Microkernel *u, const Index *row, const Index *column, Indices k) {
  move_to_block((PackedMatmul *)u, row, column, k);
  return matmul_operand(&((PackedMatmul *)u)->v, 2).value;
}

static MlirValue end_block(Microkernel *u, const Index *row, const Index *column, Indices k,
                           MlirValue sums, MlirValue stored) {
  move_to_block((PackedMatmul *)u, row, column, k);
  return add_block_sum(&((PackedMatmul *)u)->v, sums, stored);
}

// Unrolling further makes the shifts that decode a word of codes constants.
static void prepare_decoding(PackedMatmul *p) {
  Microkernel *u = &p->u;
  Emitter *e = u->e;
  MlirOperation op = p->v.g.op;
  u->decode_rhs = decoded_rhs;
  u->rhs = start_of_panel;
  int64_t stored = ix_static(ix_product(e->a, u->packed->sizes));
  int64_t steps = ix_static(ix_mul(e->a, p->v.k, p->v.n));
  if (stored > 0 && steps > stored)
    u->step_bits = (int)ceil_div(u->step_bits * stored, steps);
  if (get_attr(op, ATTR_DOT).ptr)
    u->quads = read_dot_product(e, p->kernel->target, &p->kernel->config, op);
  if (block_sum_of(op).ptr) {
    u->begin_block = begin_block;
    u->end_block = end_block;
  }
  int64_t innermost = known_or(ix_static(u->k.at[u->k.count - 1]), INT64_MAX);
  bool is_narrow = u->step_bits < 8 * stored_bytes(e, u->packed);
  if (is_narrow && innermost >= DECODING_UNROLL &&
      (u->tile.kc % DECODING_UNROLL == 0 || u->tile.kc >= innermost))
    u->unroll = DECODING_UNROLL;
  // Without a loop around a block's products, LLVM mixes them with its scaling, and spills.
  if (u->end_block && u->tile.mr > 1 && innermost <= u->unroll && innermost % 2 == 0)
    u->unroll = (int)innermost / 2;
}

PackedMatmul read_packed_matmul(KernelCode *k, RegisterTile tile) {
  Emitter *e = k->e;
  MlirOperation op = contractions_in(e->b, k->ops).at[0];
  const Index *zero = ix_constant(e->a, 0);
  PackedMatmul p = {.v = view_as_matmul(e, op), k, rhs_unpack(e->b, op), zero};
  int panel = panel_width(e->b, op);
  p.u = (Microkernel){
      .e = e,
      .tile = tile,
      .lanes = (int)smaller(8 * k->target->vector_bytes / bit_width(p.v.acc_type), panel),
      .acc_type = p.v.acc_type,
      .m = p.v.m,
      .n = p.v.n,
      .k = select_indices(e->b, p.v.extents, p.v.c.k),
      .prefetch_bytes = k->config.prefetch,
      .packed = buffer_of(e, operand(p.unpack, 0)),
      .panel_width = panel,
      .lhs = lhs_element,
      .rhs = rhs_position,
      .unroll = K_UNROLL,
      .first_acc_row = zero,
  };
  p.tile_columns = ix_constant(e->a, tile.nr);
  p.u.step_bits = 8 * stored_bytes(e, p.u.packed);
  if (decodes_rhs(op))
    prepare_decoding(&p);
  return p;
}

//===- The epilogue ---------------------------------------------------------------------------===//

void store_epilogue(PackedMatmul *p, MlirValue acc) {
  Placed result = matmul_epilogue(&p->v, acc, p->kernel->results.at[0]);
  store_element(p->v.e, p->kernel->outputs.at[0], result.at, result.val);
}

// Whether so many columns stay neighbours in the result, as they do not across attention's heads.
static bool stores_together(const PackedMatmul *p, int lanes) {
  MatmulView v = p->v;
  v.loops = COPY(v.e->b, v.loops);
  v.loops.at[v.c.n] = ix_add(v.e->a, p->u.first_column, ix_lane(v.e->a, lanes));
  Indices at =
      forward_index(v.e, result(v.sum.op, 0), matmul_result_index(&v), p->kernel->results.at[0]);
  return ix_first_lane(v.e->a, offset_in(v.e, p->kernel->outputs.at[0], at));
}

int epilogue_lanes(const PackedMatmul *p) {
  const Microkernel *u = &p->u;
  if (u->e->vector_lanes == 1)
    return 1;
  int64_t n = known_or(ix_static(u->n), 1);
  for (int lanes = MAX_EPILOGUE_VECTORS * u->lanes; lanes > u->lanes; lanes -= u->lanes)
    if (known_or(ix_static(p->tile_columns), u->lanes) % lanes == 0 && n % lanes == 0 &&
        (stores_together(p, lanes) || !stores_together(p, u->lanes)))
      return lanes;
  return u->lanes;
}

typedef struct {
  PackedMatmul *p;
  const Index *row; // in the tile
} EpilogueRow;

static Values epilogue_vector(Emitter *e, const Index *column, Values carried, void *data) {
  EpilogueRow *r = data;
  PackedMatmul *p = r->p;
  p->v.loops.at[p->v.c.n] = column;
  Indices in_tile = INDICES(r->row, ix_sub(e->a, column, p->u.first_column));
  store_epilogue(p, load_element(e, p->u.accs, in_tile).value);
  return carried;
}

// The epilogue's operands that are as large as the result, such as a residual.
static Buffers list_large_operands(const PackedMatmul *p) {
  KernelCode *k = p->kernel;
  Emitter *e = k->e;
  const Index *count = ix_product(e->a, k->outputs.at[0]->sizes);
  MlirValue lhs = p->v.g.operands.at[0];
  while (definer(lhs).ptr && operand_count(definer(lhs)))
    lhs = operand(definer(lhs), 0);
  Values arguments = arguments_of(e->b, body_of(k->source));
  Buffers large = {0};
  for (int i = 0; i < arguments.count; i++) {
    Buffer *buffer = map_get(&e->buffers, arguments.at[i].ptr);
    if (buffer && buffer != p->u.packed && !same_value(arguments.at[i], lhs) &&
        ix_product(e->a, buffer->sizes) == count)
      PUSH(e->b, large, buffer);
  }
  return large;
}

// The lines that the epilogue will touch arrive while the microkernel runs. A large operand is
// taken to be laid out as the result is.
static void prefetch_epilogue(PackedMatmul *p, TileRows rows, const Index *n_tile) {
  KernelCode *k = p->kernel;
  Emitter *e = k->e;
  Buffers buffers = list_large_operands(p);
  if (!buffers.count)
    return;
  PUSH(e->b, buffers, k->outputs.at[0]);
  Loop loop = open_loop(e, whole_span(e, rows.count), (Values){0});
  set_row(p, ix_add(e->a, rows.first, loop.counter));
  p->v.loops.at[p->v.c.n] = ix_scale(e->a, n_tile, p->u.tile.nr);
  Indices at =
      forward_index(e, result(p->v.sum.op, 0), matmul_result_index(&p->v), k->results.at[0]);
  for (int i = 0; i < buffers.count; i++)
    prefetch_elements(e, buffers.at[i], offset_in(e, k->outputs.at[0], at), p->u.tile.nr, 0);
  close_loop(e, &loop, (Values){0});
}

static MlirValue emit_tile(PackedMatmul *p, TileRows rows, const Index *n_tile, MlirValue ahead) {
  Emitter *e = p->v.e;
  Span columns = block_span_of(e, p->v.n, n_tile, p->tile_columns);
  p->u.first_column = columns.begin;
  if (ix_static(p->tile_columns) == DYNAMIC)
    p->u.n = columns.end; // so the panels that it has to spare repeat the last one
  ahead = emit_microkernel(&p->u, rows, ahead);
  Loop loop = open_loop(e, whole_span(e, rows.count), (Values){0});
  set_row(p, ix_add(e->a, rows.first, loop.counter));
  emit_vectors(e, columns, epilogue_lanes(p), (Values){0}, epilogue_vector,
               &(EpilogueRow){p, loop.counter});
  close_loop(e, &loop, (Values){0});
  return ahead;
}

//===- Tasks ----------------------------------------------------------------------------------===//

// If the lhs has a dynamic stride along K, every unrolled step needs its own pointer to every row,
// and those spill.
static void limit_unrolling(Emitter *e, Schedule schedule, void *data) {
  (void)schedule;
  PackedMatmul *p = data;
  const Index **k = &p->v.loops.at[p->v.c.k.at[p->v.c.k.count - 1]];
  *k = ix_constant(e->a, 1);
  const Index *second = matmul_operand(&p->v, 0).offset;
  *k = ix_constant(e->a, 0);
  const Index *first = matmul_operand(&p->v, 0).offset;
  if (first && second && ix_static(ix_sub(e->a, second, first)) == DYNAMIC)
    p->u.unroll = 1;
}

// Each line of pixels becomes a matmul of the batch, so a tile's rows lie a constant apart.
static void tile_by_lines(PackedMatmul *p) {
  MatmulView *v = &p->v;
  int outer = v->c.m.count - 1;
  APPEND(v->e->b, v->c.batch, ((Ints){v->c.m.at, outer}));
  v->c.m = (Ints){v->c.m.at + outer, 1};
  v->batch = merged_extent(v->e, v->extents, v->c.batch);
  p->u.m = v->m = merged_extent(v->e, v->extents, v->c.m);
}

static PackedMatmul begin_matmul(KernelCode *k, RegisterTile tile) {
  PackedMatmul p = read_packed_matmul(k, tile);
  if (k->config.m_tiling == BY_LINES)
    tile_by_lines(&p);
  if (!p.u.decode_rhs && known_or(ix_static(p.u.k.at[p.u.k.count - 1]), INT64_MAX) > K_UNROLL)
    try_schedule(k->e, (Schedule){0}, limit_unrolling, &p);
  Indices sizes = INDICES(ix_constant(k->e->a, tile.mr), ix_constant(k->e->a, tile.nr));
  p.u.accs = scratch_buffer(k, result(p.v.sum.op, 0), sizes);
  return p;
}

// With many threads a task takes fewer tiles along N, and a GEMV that waits for memory fewer
// panels.
static void narrow_for_threads(PackedMatmul *p, int nc) {
  const Microkernel *u = &p->u;
  Algebra *a = u->e->a;
  const Index *rows = ix_mul(a, p->v.batch, m_tile_count(u));
  const Index *tiles = ix_mul(a, rows, ix_ceil_div(a, p->v.n, u->tile.nr));
  p->task_tiles = block_for_threads(p->kernel, (ThreadBlock){tiles, nc / u->tile.nr, 4});
  int64_t elements = ix_static(ix_mul(a, p->v.k, p->v.n));
  if (ix_static(u->m) != 1 || nc != u->tile.nr || nc % u->panel_width || u->decode_rhs ||
      elements < MIN_NARROWED_BYTES / stored_bytes(u->e, u->packed))
    return;
  const Index *panels = ix_mul(a, rows, ix_ceil_div(a, p->v.n, u->panel_width));
  ThreadBlock block = {panels, nc / u->panel_width, 1, .has_fixed_cost = true};
  p->tile_columns = ix_scale(a, block_for_threads(p->kernel, block), u->panel_width);
}

// The batch, the blocks along M, those along N, and the tiles in a block along M.
static Indices task_grid(PackedMatmul *p, int mc, int nc) {
  Algebra *a = p->v.e->a;
  narrow_for_threads(p, nc);
  const Index *m_tiles = m_tile_count(&p->u);
  // The blocks along M are equal. There is always one, so that it is safe to divide by their
  // number.
  const Index *limit = ix_constant(a, mc / p->u.tile.mr + 1);
  const Index *blocks = ix_offset(a, ix_div(a, m_tiles, limit), 1);
  const Index *n_blocks = ix_div_up(a, ix_div_up(a, p->v.n, p->tile_columns), p->task_tiles);
  return COPY(p->v.e->b, INDICES(p->v.batch, blocks, n_blocks, ix_div_up(a, m_tiles, blocks)));
}

static void use_predecoding(PackedMatmul *p, int nc) {
  Emitter *e = p->v.e;
  Builder *b = e->b;
  Indices sizes = COPY(b, INDICES(ix_constant(e->a, nc / p->u.tile.nr)));
  APPEND(b, sizes, p->u.k);
  PUSH(b, sizes, ix_constant(e->a, p->u.tile.nr));
  p->u.predecoded = scratch_buffer(p->kernel, result(p->v.g.op, 0), sizes);
  p->predecoded_block =
      buffer_of_elements(e, stack_memory(b, sizeof(int64_t)), int_type(b, 64), (Indices){0}, -1);
  store_element(e, p->predecoded_block, (Indices){0}, (Val){s_i64(b, -1)});
}

// Neighbouring tasks have the same columns, so only the first of a run decodes them.
static void predecode_block(PackedMatmul *p, const Index *block, Span n_tiles) {
  Emitter *e = p->v.e;
  MlirValue number = ix_value(e->a, block);
  MlirValue held = load_element(e, p->predecoded_block, (Indices){0}).value;
  Control is_new = begin_if(e->b, s_compare(e->b, NE, number, held), (Types){0});
  struct Element *elements = e->elements;
  store_element(e, p->predecoded_block, (Indices){0}, (Val){number});
  Loop loop = open_loop(e, n_tiles, (Values){0});
  p->u.first_column = ix_scale(e->a, loop.counter, p->u.tile.nr);
  p->u.tile_in_block = ix_sub(e->a, loop.counter, n_tiles.begin);
  predecode_tile(&p->u);
  close_loop(e, &loop, (Values){0});
  e->elements = elements;
  end_control(e->b, &is_new, (Values){0});
}

static void emit_task(PackedMatmul *p, Indices grid, const Index *number) {
  Emitter *e = p->v.e;
  Algebra *a = e->a;
  struct Element *elements = e->elements;
  Indices task = ix_split_for_good(a, number, grid);
  const Index *m_tile = ix_add(a, ix_mul(a, task.at[1], grid.at[3]), task.at[3]);
  Control exists = begin_if(e->b, ix_less(a, m_tile, m_tile_count(&p->u)), (Types){0});
  set_loops(&p->v, p->v.c.batch, task.at[0]);
  TileRows rows = rows_of_tile(&p->u, m_tile);

  const Index *iterations =
      ix_mul(a, ix_div(a, p->v.k, ix_constant(a, p->u.unroll)), p->task_tiles);
  const Index *share = ix_mul(a, iterations, share_prefetching(&p->u, grid.at[3]));
  const Index *next =
      ix_product(a, INDICES(ix_offset(a, task.at[2], 1), p->task_tiles, p->tile_columns));
  MlirValue ahead = panel_address(&p->u, next);
  ahead = offset_pointer(e->b, ahead, ix_value(a, ix_mul(a, share, task.at[3])));
  const Index *n_tiles = ix_div_up(a, p->v.n, p->tile_columns);
  Span own_tiles = block_span_of(e, n_tiles, task.at[2], p->task_tiles);
  if (p->u.predecoded)
    predecode_block(p, ix_add(a, ix_mul(a, task.at[0], grid.at[2]), task.at[2]), own_tiles);
  Loop loop = open_loop(e, own_tiles, VALUES(ahead));
  p->u.tile_in_block = ix_sub(a, loop.counter, own_tiles.begin);
  if (ix_static(p->task_tiles) != 1)
    prefetch_epilogue(p, rows, loop.counter);
  close_loop(e, &loop, VALUES(emit_tile(p, rows, loop.counter, loop.carried.at[0])));
  end_control(e->b, &exists, (Values){0});
  e->elements = elements;
}

// `tall` is the same matmul with predecoding, if its config has that.
static void emit_task_by_height(PackedMatmul *p, PackedMatmul *tall, Indices grid,
                                const Index *number) {
  Emitter *e = p->v.e;
  const Config *config = &p->kernel->config;
  int64_t m = ix_static(p->v.m);
  if (!config->predecode_m || m != DYNAMIC) {
    emit_task(config->predecode_m && m >= config->predecode_m ? tall : p, grid, number);
    return;
  }
  MlirValue is_short = ix_less(e->a, p->v.m, ix_constant(e->a, config->predecode_m));
  Control branch = begin_if(e->b, is_short, (Types){0});
  emit_task(p, grid, number);
  begin_else(e->b, &branch, (Values){0});
  emit_task(tall, grid, number);
  end_control(e->b, &branch, (Values){0});
}

// A dynamic M that turns out to be 1 gets a GEMV's tile. Each sum keeps its order.
static void emit_matmul_or_gemv(KernelCode *k, PackedMatmul *p, PackedMatmul *tall, Indices grid) {
  Emitter *e = k->e;
  Algebra *a = e->a;
  const Config *config = &k->config;
  PackedMatmul gemv = begin_matmul(k, (RegisterTile){1, config->gemv_nr, config->tile.kc});
  gemv.u.m = ix_constant(a, 1);
  gemv.u.prefetch_bytes = config->gemv_prefetch;
  Indices gemv_grid = task_grid(&gemv, 1, config->gemv_nr);
  const Index *has_rows = ix_at_least(a, p->v.m, 2);
  const Index *has_one = ix_sub(a, ix_at_least(a, p->v.m, 1), has_rows);
  Loop tasks = open_tasks(k, ix_add(a, ix_mul(a, has_rows, ix_product(a, grid)),
                                    ix_mul(a, has_one, ix_product(a, gemv_grid))));
  Control branch = begin_if(e->b, ix_less(a, gemv.u.m, p->v.m), (Types){0});
  emit_task_by_height(p, tall, grid, tasks.counter);
  begin_else(e->b, &branch, (Values){0});
  emit_task(&gemv, gemv_grid, tasks.counter);
  end_control(e->b, &branch, (Values){0});
  close_tasks(k, &tasks);
}

void emit_matmul(KernelCode *k) {
  PackedMatmul p = begin_matmul(k, k->config.tile);
  Indices grid = task_grid(&p, k->config.mc, k->config.nc);
  PackedMatmul tall = p;
  if (k->config.predecode_m)
    use_predecoding(&tall, k->config.nc);
  if (k->config.gemv_nr) {
    emit_matmul_or_gemv(k, &p, &tall, grid);
    return;
  }
  Loop tasks = open_tasks(k, ix_product(k->e->a, grid));
  emit_task_by_height(&p, &tall, grid, tasks.counter);
  close_tasks(k, &tasks);
}

void emit_matmul_rows(KernelCode *k, RegisterTile tile, RowBlock block) {
  Emitter *e = k->e;
  PackedMatmul p = begin_matmul(k, tile);
  p.first_row = block.first_row;
  p.u.m = block.rows;
  p.u.terms = block.k;
  set_loops(&p.v, p.v.c.batch, block.batch);
  share_prefetching(&p.u, m_tile_count(&p.u));
  Span needed = blocks_touching(e, block.n.end ? block.n : whole_span(e, p.v.n), tile.nr);
  Loop n_tiles = open_loop(e, share_of(e, needed, block.part), (Values){0});
  MlirValue ahead =
      panel_address(&p.u, ix_scale(e->a, ix_offset(e->a, n_tiles.counter, 1), tile.nr));
  Loop m_tiles = open_loop(e, whole_span(e, m_tile_count(&p.u)), VALUES(ahead));
  TileRows rows = rows_of_tile(&p.u, m_tiles.counter);
  close_loop(e, &m_tiles, VALUES(emit_tile(&p, rows, n_tiles.counter, m_tiles.carried.at[0])));
  close_loop(e, &n_tiles, (Values){0});
}
