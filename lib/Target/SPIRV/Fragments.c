// The types here all say FRAGMENT by FRAGMENT, since the SPIR-V dialect takes only numbers for
// their sizes. tallow-spirv-specialize-matrices puts the specialization constants in their place.
#include "Target/SPIRV/Fragments.h"
#include "Support/Half.h"
#include "Support/Words.h"
#include "Target/SPIRV/Ops.h"

//===- Tiles ----------------------------------------------------------------------------------===//

static int outer_size(HalfTile tile) { return tile.is_k_contiguous ? tile.lines : tile.depth; }

static int run_count(HalfTile tile) {
  return (tile.is_k_contiguous ? tile.depth : tile.lines) / HALF_RUN;
}

// The spare run spreads the lines over the banks.
static int64_t stride_in_words(HalfTile tile) { return (int64_t)(run_count(tile) + 1) * QUAD; }

int64_t tile_words(HalfTile tile) { return outer_size(tile) * stride_in_words(tile); }

HalfTile operand_tile(GpuMatmul *p, Side side, int lines, int depth) {
  find_aligned_runs(p, side);
  return (HalfTile){p->operands[side].type, lines, depth, p->operands[side].is_k_contiguous};
}

MlirValue shared_words(GpuKernel *k, int64_t count) {
  return shared_buffer(k, int_type(k->e.b, 32), INTS(count))->data;
}

static MlirValue run_pointer(GpuKernel *k, HalfTile tile, const Index *outer, const Index *run) {
  Algebra *a = k->e.a;
  const Index *word = ix_add(a, ix_scale(a, outer, stride_in_words(tile)), ix_scale(a, run, QUAD));
  MlirValue offset = ix_value(a, word);
  return quad_pointer(k->e.b, int_type(k->e.b, 32), tile.data, offset);
}

static void store_words(GpuKernel *k, HalfTile tile, const Index *outer, const Index *run,
                        Values words) {
  Builder *b = k->e.b;
  MlirValue quad =
      build_value(b, "spirv.CompositeConstruct", vector_type(QUAD, int_type(b, 32)), words);
  build_effect(b, "spirv.Store", VALUES(run_pointer(k, tile, outer, run), quad));
}

void store_run(GpuKernel *k, HalfTile tile, const Index *outer, const Index *run, Values values) {
  Builder *b = k->e.b;
  Values words = {0};
  for (int i = 0; i < values.count; i++) {
    MlirValue bits =
        s_cast(b, "arith.extui", half_to_bits(b, values.at[i], tile.type), int_type(b, 32));
    if (i % 2)
      words.at[i / 2] = s_or(b, words.at[i / 2], shifted_left(b, bits, 16));
    else
      PUSH(b, words, bits);
  }
  store_words(k, tile, outer, run, words);
}

// Such a run lies wholly inside or outside the operand.
static Values load_aligned_run(GpuMatmul *p, Side side, const Index *batch, const Index *line,
                               const Index *step) {
  GpuKernel *k = p->kernel;
  Algebra *a = k->e.a;
  Builder *b = k->e.b;
  const MatmulOperand *f = &p->operands[side];
  const Index *length = ix_constant(a, HALF_RUN);
  const Index *at[] = {line, step};
  const Index *sizes[] = {f->lines, p->v.k};
  for (int i = 0; i < COUNT(at); i++) {
    const Index *unit = i == f->is_k_contiguous ? length : ix_constant(a, 1);
    at[i] = ix_mul(a, clamped(k, ix_div(a, at[i], unit), ix_div(a, sizes[i], unit)), unit);
  }
  Val first = operand_at(p, side, batch, at[0], at[1]);
  MlirValue position = ix_value(a, ix_div(a, first.offset, length));
  Values words = k->target->load_words(&k->f, first.buffer->data, position, QUAD);
  MlirValue is_inside = ix_less(a, step, p->v.k);
  for (int i = 0; i < words.count; i++)
    words.at[i] = s_select(b, is_inside, words.at[i], s_int(b, int_type(b, 32), 0));
  return words;
}

static Values compute_run(GpuMatmul *p, Side side, const Index *batch, const Index *first_line,
                          const Index *first_step) {
  GpuKernel *k = p->kernel;
  Emitter *e = &k->e;
  const MatmulOperand *f = &p->operands[side];
  Values values = {0};
  for (int i = 0; i < HALF_RUN; i++) {
    const Index *line = ix_offset(e->a, first_line, f->is_k_contiguous ? 0 : i);
    const Index *step = ix_offset(e->a, first_step, f->is_k_contiguous ? i : 0);
    line = clamped(k, line, f->lines);
    Val val = operand_at(p, side, batch, line, clamped(k, step, p->v.k));
    MlirValue value = exact_value(e, val, f->type);
    MlirValue zero = half_from_bits(e->b, s_int(e->b, int_type(e->b, 16), 0), f->type);
    PUSH(e->b, values, s_select(e->b, ix_less(e->a, step, p->v.k), value, zero));
  }
  return values;
}

void copy_halves(GpuMatmul *p, Side side, HalfTile tile, MatmulIndex corner,
                 const Index *first_step) {
  GpuKernel *k = p->kernel;
  Emitter *e = &k->e;
  Indices sizes = INDICES(ix_constant(e->a, outer_size(tile)), ix_constant(e->a, run_count(tile)));
  const Index *count = ix_product(e->a, sizes);
  Loop loop = open_loop(e, whole_span(e, ix_ceil_div(e->a, count, k->f.threads)), (Values){0});
  const Index *position = ix_add(e->a, ix_scale(e->a, loop.counter, k->f.threads), k->thread);
  Guard guard = begin_guard(k, ix_less(e->a, position, count));
  Indices at = ix_split(e->a, clamped(k, position, count), sizes);
  const Index *inner = ix_scale(e->a, at.at[1], HALF_RUN);
  const Index *line = ix_add(e->a, side == LHS ? corner.row : corner.column,
                             tile.is_k_contiguous ? at.at[0] : inner);
  const Index *step = ix_add(e->a, first_step, tile.is_k_contiguous ? inner : at.at[0]);
  if (p->operands[side].has_aligned_runs)
    store_words(k, tile, at.at[0], at.at[1], load_aligned_run(p, side, corner.batch, line, step));
  else
    store_run(k, tile, at.at[0], at.at[1], compute_run(p, side, corner.batch, line, step));
  end_guard(k, &guard);
  close_loop(e, &loop, (Values){0});
}

//===- Fragments ------------------------------------------------------------------------------===//

static MlirType fragment_type(Builder *b, MlirType element, const char *use) {
  const char *text = format(b, "!spirv.coopmatrix<%dx%dx%s, Subgroup, Matrix%s>", FRAGMENT,
                            FRAGMENT, type_text(b, element), use);
  return mlirTypeParseGet(b->context, string_ref(text));
}

static MlirType accumulator_type(Builder *b) { return fragment_type(b, f32_type(b), "Acc"); }

static const Index *bounded(GpuKernel *k, MlirValue i32, int64_t end) {
  Algebra *a = k->e.a;
  MlirValue value = s_cast(k->e.b, "arith.extui", i32, int_type(k->e.b, 64));
  return ix_below(a, ix_natural(a, value), ix_constant(a, end));
}

static const Index *fragment_size(GpuKernel *k, TallowMatrixConstant id) {
  static const char *const names[] = {
      [TALLOW_MATRIX_M] = "m", [TALLOW_MATRIX_N] = "n", [TALLOW_MATRIX_K] = "k"};
  return bounded(k, specialization_constant(&k->f, names[id], (int)id, FRAGMENT), FRAGMENT + 1);
}

FragmentBlock fragment_block(GpuKernel *k, int rows, int columns) {
  FragmentGrid grid = split_block(rows, columns, k->f.threads);
  FragmentBlock block = {k, .counts = {grid.rows, grid.columns}, rows, columns};
  block.sides[LHS] = fragment_size(k, TALLOW_MATRIX_M);
  block.sides[RHS] = fragment_size(k, TALLOW_MATRIX_N);
  block.depth = fragment_size(k, TALLOW_MATRIX_K);
  block.subgroup = bounded(k, built_in(&k->f, "SubgroupId"), k->f.threads);
  return block;
}

// The block's line at which a subgroup's fragment with that number, along one side, starts.
static const Index *first_line(const FragmentBlock *block, const Index *subgroup, Side side,
                               const Index *number) {
  Algebra *a = block->k->e.a;
  const Index *across =
      ix_div(a, ix_constant(a, block->columns / block->counts[RHS]), block->sides[RHS]);
  const Index *place = side == LHS ? ix_div(a, subgroup, across) : ix_mod(a, subgroup, across);
  return ix_mul(a, ix_add(a, ix_scale(a, place, block->counts[side]), number), block->sides[side]);
}

static const Index *own_first_line(const FragmentBlock *block, Side side, int number) {
  return first_line(block, block->subgroup, side, ix_constant(block->k->e.a, number));
}

Values zero_accumulators(const FragmentBlock *block) {
  Builder *b = block->k->e.b;
  MlirValue zero = build_value(b, "spirv.CompositeConstruct", accumulator_type(b),
                               VALUES(s_float(b, f32_type(b), 0)));
  Values accs = {0};
  for (int i = 0; i < block->counts[LHS] * block->counts[RHS]; i++)
    PUSH(b, accs, zero);
  return accs;
}

// Where a fragment lies in a shared array of quads.
typedef struct {
  MlirValue pointer;
  const Index *stride; // in words
  bool is_row_major;
} Place;

static MlirOperation access_fragment(GpuKernel *k, const char *op, Place place, Values stored,
                                     Types loaded) {
  Builder *b = k->e.b;
  MlirValue quads = shifted_right(b, ix_value(k->e.a, place.stride), __builtin_ctz(QUAD));
  Values operands = COPY(b, VALUES(place.pointer));
  APPEND(b, operands, stored);
  PUSH(b, operands, s_cast(b, "arith.trunci", quads, int_type(b, 32)));
  MlirAttribute layout =
      spirv_enum(b, "coop_matrix_layout_khr", place.is_row_major ? "RowMajor" : "ColumnMajor");
  return build_op(b, (OpSpec){op, operands, loaded, ATTRS({"matrix_layout", layout})});
}

static MlirValue load_fragment(GpuKernel *k, MlirType type, Place place) {
  return result(
      access_fragment(k, "spirv.KHR.CooperativeMatrixLoad", place, (Values){0}, TYPES(type)), 0);
}

static void store_fragment(GpuKernel *k, Place place, MlirValue fragment) {
  access_fragment(k, "spirv.KHR.CooperativeMatrixStore", place, VALUES(fragment), (Types){0});
}

static Place among_floats(GpuKernel *k, MlirValue data, const Index *offset, const Index *stride) {
  MlirValue position = ix_value(k->e.a, offset);
  return (Place){quad_pointer(k->e.b, f32_type(k->e.b), data, position), stride, true};
}

static Values load_operand(const FragmentBlock *block, Side side, HalfTile tile,
                           const Index *step) {
  GpuKernel *k = block->k;
  Algebra *a = k->e.a;
  MlirType type = fragment_type(k->e.b, tile.type, side == LHS ? "A" : "B");
  Values fragments = {0};
  for (int i = 0; i < block->counts[side]; i++) {
    const Index *line = own_first_line(block, side, i);
    const Index *run = ix_div(a, tile.is_k_contiguous ? step : line, ix_constant(a, HALF_RUN));
    Place place = {run_pointer(k, tile, tile.is_k_contiguous ? line : step, run),
                   ix_constant(a, stride_in_words(tile)), tile.is_k_contiguous == (side == LHS)};
    PUSH(k->e.b, fragments, load_fragment(k, type, place));
  }
  return fragments;
}

Values add_tile_product(const FragmentBlock *block, HalfTile lhs, HalfTile rhs, Values accs) {
  Emitter *e = &block->k->e;
  Loop loop =
      open_loop(e, whole_span(e, ix_div(e->a, ix_constant(e->a, lhs.depth), block->depth)), accs);
  const Index *step = ix_mul(e->a, loop.counter, block->depth);
  Values x = load_operand(block, LHS, lhs, step);
  Values y = load_operand(block, RHS, rhs, step);
  Values next = {0};
  for (int i = 0; i < accs.count; i++)
    PUSH(e->b, next,
         build_value(e->b, "spirv.KHR.CooperativeMatrixMulAdd", accumulator_type(e->b),
                     VALUES(x.at[i / y.count], y.at[i % y.count], loop.carried.at[i])));
  return close_loop(e, &loop, next);
}

Values scale_rows(const FragmentBlock *block, const Buffer *factors, Values accs) {
  GpuKernel *k = block->k;
  Values scaled = {0};
  for (int row = 0; row < block->counts[LHS]; row++) {
    const Index *offset = ix_scale(k->e.a, own_first_line(block, LHS, row), FRAGMENT);
    Place place = among_floats(k, factors->data, offset, ix_constant(k->e.a, FRAGMENT));
    MlirValue factor = load_fragment(k, accumulator_type(k->e.b), place);
    for (int column = 0; column < block->counts[RHS]; column++)
      PUSH(k->e.b, scaled, s_binary(k->e.b, "spirv.FMul", accs.at[scaled.count], factor));
  }
  return scaled;
}

void store_fragments(const FragmentBlock *block, const Buffer *to, Values accs) {
  GpuKernel *k = block->k;
  for (int i = 0; i < accs.count; i++) {
    Indices at = INDICES(own_first_line(block, LHS, i / block->counts[RHS]),
                         own_first_line(block, RHS, i % block->counts[RHS]));
    store_fragment(k, among_floats(k, to->data, offset_in(&k->e, to, at), to->strides.at[0]),
                   accs.at[i]);
  }
}

void drain_fragments(const FragmentBlock *block, MlirValue stage, Values accs,
                     AccumulatorSink *sink, void *data) {
  GpuKernel *k = block->k;
  Emitter *e = &k->e;
  Algebra *a = e->a;
  const Index *area = ix_mul(a, block->sides[LHS], block->sides[RHS]);
  Place own = among_floats(k, stage, ix_mul(a, block->subgroup, area), block->sides[RHS]);
  Loop turns = open_loop(e, whole_span(e, ix_constant(a, accs.count)), (Values){0});
  k->target->barrier(&k->f);
  for (int i = 0; i < accs.count; i++) {
    Guard guard = begin_guard(k, compared(e->b, ix_value(a, turns.counter), EQ, i));
    store_fragment(k, own, accs.at[i]);
    end_guard(k, &guard);
  }
  k->target->barrier(&k->f);

  Loop loop = open_loop(e, whole_span(e, ix_constant(a, TALLOW_MATRIX_LANE_ACCS)), (Values){0});
  const Index *position = ix_add(a, ix_scale(a, loop.counter, k->f.threads), k->thread);
  MlirValue offset = ix_value(a, position);
  MlirValue acc = e->memory->load(e->b, f32_type(e->b), stage, offset, (MlirValue){0});
  Indices within = ix_split_for_good(
      a, position, INDICES(ix_constant(a, k->f.threads), block->sides[LHS], block->sides[RHS]));
  const Index *across = ix_constant(a, block->counts[RHS]);
  const Index *at[] = {ix_div(a, turns.counter, across), ix_mod(a, turns.counter, across)};
  for (Side side = LHS; side <= RHS; side++) {
    at[side] = ix_add(a, first_line(block, within.at[0], side, at[side]), within.at[1 + side]);
    MlirValue line = s_cast(e->b, "arith.trunci", ix_value(a, at[side]), int_type(e->b, 32));
    at[side] = bounded(k, line, side == LHS ? block->rows : block->columns);
  }
  sink(data, at[LHS], at[RHS], acc);
  close_loop(e, &loop, (Values){0});
  close_loop(e, &turns, (Values){0});
}

void store_if_inside(GpuMatmul *p, MatmulIndex at, MlirValue acc) {
  Emitter *e = &p->kernel->e;
  MlirValue has_row = ix_less(e->a, at.row, p->operands[LHS].lines);
  MlirValue is_inside = s_and(e->b, has_row, ix_less(e->a, at.column, p->operands[RHS].lines));
  Guard guard = begin_guard(p->kernel, is_inside);
  store_epilogue_at(p, at, acc);
  end_guard(p->kernel, &guard);
}
