// Moves operands from global memory through shared memory to registers, and accumulators back out.
#include "Target/NVVM/Fragments.h"
#include "Support/Half.h"
#include "Target/Host/LlvmOps.h"

enum {
  CHUNK_BYTES = 16, // which are copied together
  ROW_CHUNKS = PANEL_BYTES / CHUNK_BYTES,
  MATRIX_ROWS = 8, // of those that ldmatrix loads
  STORED_RUN = 8,  // neighbouring results that a thread stores
  FRAGMENT_ACCS = FRAGMENT * FRAGMENT / WARP,
  // Of accumulators, so that the rows which a warp writes together start in different banks.
  PADDING = 8,
};

static bool is_k_contiguous(const SharedTile *tile) {
  return tile->p->operands[tile->side].is_k_contiguous;
}

static MlirType element_in(const SharedTile *tile) { return tile->p->operands[tile->side].type; }
static int chunk_length(const SharedTile *tile) {
  return CHUNK_BYTES * 8 / bit_width(element_in(tile));
}

// ldmatrix can transpose only halves, so these fragments are loaded a word at a time.
static bool is_read_by_words(const SharedTile *tile) {
  return !is_k_contiguous(tile) && !is_half(element_in(tile));
}

static int row_count(const SharedTile *tile) {
  return is_k_contiguous(tile) ? tile->lines : tile->steps;
}

static int panel_count(const SharedTile *tile) {
  int length = ROW_CHUNKS * chunk_length(tile);
  return ((is_k_contiguous(tile) ? tile->steps : tile->lines) + length - 1) / length;
}

int64_t tile_bytes(const SharedTile *tile) {
  return (int64_t)panel_count(tile) * row_count(tile) * PANEL_BYTES;
}

const Index *variable_below(GpuKernel *k, const Index *x, const Index *bound) {
  Algebra *a = k->e.a;
  if (ix_static(bound) == 1 || ix_static(x) != DYNAMIC)
    return ix_static(bound) == 1 ? ix_constant(a, 0) : x;
  return ix_below(a, ix_natural(a, ix_value(a, x)), bound);
}

static const Index *below(GpuKernel *k, MlirValue value, int64_t bound) {
  return variable_below(k, ix_natural(k->e.a, value), ix_constant(k->e.a, bound));
}

const Index *digit_of(GpuKernel *k, const Index *x, int64_t divisor, int64_t count) {
  Builder *b = k->e.b;
  if (count == 1)
    return ix_constant(k->e.a, 0);
  MlirValue quotient = s_with_int(b, "arith.divui", ix_value(k->e.a, x), divisor);
  return below(k, s_with_int(b, "arith.remui", quotient, count), count);
}

// x * factor + y
static const Index *scaled_sum(GpuKernel *k, const Index *x, int64_t factor, const Index *y) {
  return ix_add(k->e.a, ix_scale(k->e.a, x, factor), y);
}

static MlirValue address_in(GpuKernel *k, MlirValue data, const Index *bytes) {
  return offset_pointer(k->e.b, data, ix_value(k->e.a, bytes));
}

static const Index *unswizzled_offset(const SharedTile *tile, const Index *row, const Index *panel,
                                      const Index *chunk) {
  GpuKernel *k = tile->p->kernel;
  return scaled_sum(k, scaled_sum(k, panel, row_count(tile), row), PANEL_BYTES,
                    ix_scale(k->e.a, chunk, CHUNK_BYTES));
}

// `chunk` counts along the whole contiguous direction, and `phase` is row % 8. A load of words
// takes two neighbouring chunks from each of four rows, so there the rows permute pairs of chunks.
static MlirValue chunk_address(const SharedTile *tile, const Index *row, const Index *phase,
                               const Index *chunk) {
  GpuKernel *k = tile->p->kernel;
  Algebra *a = k->e.a;
  Builder *b = k->e.b;
  MlirValue place = s_with_int(b, "arith.andi", ix_value(a, chunk), ROW_CHUNKS - 1);
  if (is_read_by_words(tile))
    phase = ix_scale(a, digit_of(k, phase, 1, ROW_CHUNKS / 2), 2);
  const Index *swizzled = below(k, s_xor(b, place, ix_value(a, phase)), ROW_CHUNKS);
  const Index *panel = ix_div(a, chunk, ix_constant(a, ROW_CHUNKS));
  return address_in(k, tile->data, unswizzled_offset(tile, row, panel, swizzled));
}

//===- Into shared memory ---------------------------------------------------------------------===//

typedef struct {
  const SharedTile *tile;
  const Index *batch, *line, *step; // of the chunk's first element
  MlirValue to;
} Chunk;

// The run of elements at `x`, or the last one, for an extent that is a whole number of them.
static const Index *clamped_run(GpuKernel *k, const Index *x, const Index *extent, int length) {
  Algebra *a = k->e.a;
  const Index *size = ix_constant(a, length);
  return ix_scale(a, clamped(k, ix_div(a, x, size), ix_div(a, extent, size)), length);
}

static void copy_chunk(const Chunk *c) {
  GpuMatmul *p = c->tile->p;
  GpuKernel *k = p->kernel;
  bool along_k = is_k_contiguous(c->tile);
  int length = chunk_length(c->tile);
  const Index *line =
      clamped_run(k, c->line, p->operands[c->tile->side].lines, along_k ? 1 : length);
  const Index *step = clamped_run(k, c->step, p->v.k, along_k ? length : 1);
  Val first = operand_at(p, c->tile->side, c->batch, line, step);
  MlirValue from =
      address_in(k, first.buffer->data, ix_scale(k->e.a, first.offset, CHUNK_BYTES / length));
  copy_async(k->e.b, c->to, from, ix_less(k->e.a, c->step, p->v.k));
}

// For an operand that is computed, padded or not aligned.
static void compute_chunk(const Chunk *c) {
  GpuMatmul *p = c->tile->p;
  GpuKernel *k = p->kernel;
  Emitter *e = &k->e;
  const MatmulOperand *source = &p->operands[c->tile->side];
  Values elements = {0};
  for (int i = 0; i < chunk_length(c->tile); i++) {
    const Index *step = ix_offset(e->a, c->step, source->is_k_contiguous ? i : 0);
    const Index *line = ix_offset(e->a, c->line, source->is_k_contiguous ? 0 : i);
    line = clamped(k, line, source->lines);
    Val val = operand_at(p, c->tile->side, c->batch, line, clamped(k, step, p->v.k));
    MlirValue x = exact_value(e, val, source->type);
    MlirValue bits = is_half(source->type) ? half_to_bits(e->b, x, source->type)
                                           : s_cast(e->b, "arith.bitcast", x, int_type(e->b, 32));
    MlirValue zero = s_int(e->b, type_of(bits), 0);
    PUSH(e->b, elements, s_select(e->b, ix_less(e->a, step, p->v.k), bits, zero));
  }
  MlirValue all = build_value(e->b, "vector.from_elements",
                              vector_type(elements.count, type_of(elements.at[0])), elements);
  build_effect(e->b, "llvm.store", VALUES(all, c->to));
}

// Eight neighbouring threads take one row of a panel. Each thread keeps its place in the rows, and
// goes through them in rounds.
static void fill_round(const SharedTile *tile, Chunk origin, const Index *round,
                       const Index *panel) {
  GpuKernel *k = tile->p->kernel;
  Algebra *a = k->e.a;
  int rows_at_once = k->f.threads / ROW_CHUNKS;
  const Index *phase = digit_of(k, k->thread, ROW_CHUNKS, ROW_CHUNKS);
  const Index *row =
      scaled_sum(k, round, rows_at_once, digit_of(k, k->thread, ROW_CHUNKS, rows_at_once));
  const Index *chunk = scaled_sum(k, panel, ROW_CHUNKS, digit_of(k, k->thread, 1, ROW_CHUNKS));
  const Index *minor = ix_scale(a, chunk, chunk_length(tile));
  bool along_k = is_k_contiguous(tile);
  MlirValue is_used = ix_less(a, minor, ix_constant(a, along_k ? tile->steps : tile->lines));
  Guard guard = begin_guard(k, is_used);
  Chunk c = {tile, origin.batch, ix_add(a, origin.line, along_k ? row : minor),
             ix_add(a, origin.step, along_k ? minor : row), chunk_address(tile, row, phase, chunk)};
  (tile->p->operands[tile->side].has_aligned_runs ? copy_chunk : compute_chunk)(&c);
  end_guard(k, &guard);
}

void fill_tile(const SharedTile *tile, const Index *batch, const Index *first_line,
               const Index *first_step) {
  GpuKernel *k = tile->p->kernel;
  Emitter *e = &k->e;
  Chunk origin = {tile, batch, first_line, first_step};
  int rounds = row_count(tile) / (k->f.threads / ROW_CHUNKS);
  int panels = panel_count(tile);
  if (tile->p->operands[tile->side].has_aligned_runs) {
    for (int i = 0; i < rounds * panels; i++)
      fill_round(tile, origin, ix_constant(e->a, i / panels), ix_constant(e->a, i % panels));
    return;
  }
  Loop loop = open_loop(e, whole_span(e, ix_constant(e->a, rounds * panels)), (Values){0});
  const Index *round = digit_of(k, loop.counter, panels, rounds);
  fill_round(tile, origin, round, digit_of(k, loop.counter, 1, panels));
  close_loop(e, &loop, (Values){0});
}

//===- To the tensor cores --------------------------------------------------------------------===//

static Values load_matrices(const SharedTile *tile, const Index *line, int step) {
  GpuKernel *k = tile->p->kernel;
  // The lane names one row of one of the fragment's 8x8 matrices. These count such matrices.
  const Index *lines = scaled_sum(k, line, 2, digit_of(k, k->thread, MATRIX_ROWS, 2));
  const Index *steps = ix_offset(k->e.a, digit_of(k, k->thread, 2 * MATRIX_ROWS, 2), 2 * step);
  const Index *phase = digit_of(k, k->thread, 1, MATRIX_ROWS);
  bool along_k = is_k_contiguous(tile);
  const Index *row = scaled_sum(k, along_k ? lines : steps, MATRIX_ROWS, phase);
  return ldmatrix(k->e.b, chunk_address(tile, row, phase, along_k ? steps : lines), !along_k);
}

// Of each matrix of 8 lines by 4 steps, a lane has line `lane / 4` at step `lane % 4`.
static Values load_words(const SharedTile *tile, const Index *line, int step) {
  enum { WORD_BYTES = 4, WORDS = CHUNK_BYTES / WORD_BYTES };
  GpuKernel *k = tile->p->kernel;
  Algebra *a = k->e.a;
  const Index *phase = digit_of(k, k->thread, 1, WORDS);
  const Index *first = scaled_sum(k, line, FRAGMENT / WORDS, digit_of(k, k->thread, WARP / 2, 2));
  const Index *within = ix_scale(a, digit_of(k, k->thread, WORDS, WORDS), WORD_BYTES);
  Values words = {0};
  for (int i = 0; i < 4; i++) {
    const Index *row = ix_offset(a, phase, (2 * step + i / 2) * WORDS);
    MlirValue chunk = chunk_address(tile, row, phase, ix_offset(a, first, i % 2 * 2));
    MlirValue word = address_in(k, chunk, within);
    PUSH(k->e.b, words, build_value(k->e.b, "llvm.load", int_type(k->e.b, 32), VALUES(word)));
  }
  return words;
}

Values load_fragment(const SharedTile *tile, const Index *line, int step) {
  Values words = (is_read_by_words(tile) ? load_words : load_matrices)(tile, line, step);
  for (int i = 0; !is_half(element_in(tile)) && i < words.count; i++)
    words.at[i] = round_to_tf32(tile->p->kernel->e.b, words.at[i]);
  return words;
}

// A descriptor holds, in units of 16 bytes: the address, the distance between panels, and the
// distance between groups of eight rows.
SharedDescriptor describe_fragment(const SharedTile *tile, const Index *line, int step) {
  enum { LEADING_SHIFT = 16, STRIDE_SHIFT = 32, SWIZZLE_SHIFT = 62, ADDRESS_MASK = 0x3FFFF };
  GpuKernel *k = tile->p->kernel;
  Algebra *a = k->e.a;
  Builder *b = k->e.b;
  const Index *zero = ix_constant(a, 0);
  const Index *offset =
      is_k_contiguous(tile)
          ? unswizzled_offset(tile, ix_scale(a, line, FRAGMENT), zero, ix_constant(a, 2 * step))
          : unswizzled_offset(tile, ix_constant(a, FRAGMENT * step),
                              ix_div(a, line, ix_constant(a, PANEL / FRAGMENT)), zero);
  MlirValue address =
      build_value(b, "llvm.ptrtoint", int_type(b, 64), VALUES(address_in(k, tile->data, offset)));
  address = s_with_int(b, "arith.shrui", s_with_int(b, "arith.andi", address, ADDRESS_MASK), 4);
  int64_t leading = is_k_contiguous(tile) ? 1 : row_count(tile) * PANEL_BYTES / CHUNK_BYTES;
  int64_t stride = 8 * PANEL_BYTES / CHUNK_BYTES;
  int64_t layout = leading << LEADING_SHIFT | stride << STRIDE_SHIFT | INT64_C(1) << SWIZZLE_SHIFT;
  return (SharedDescriptor){s_with_int(b, "arith.ori", address, layout), !is_k_contiguous(tile)};
}

Fragments zero_fragments(Builder *b, int rows, int columns) {
  Fragments f = {rows, columns};
  MlirValue zero = s_float(b, f32_type(b), 0);
  for (int i = 0; i < rows * columns * FRAGMENT_ACCS; i++)
    PUSH(b, f.accs, zero);
  return f;
}

void multiply_fragments(Builder *b, MlirType type, Values lhs, Values rhs, Fragments *f, int row,
                        int column) {
  MlirValue *accs = f->accs.at + (row * f->columns + column) * FRAGMENT_ACCS;
  for (int i = 0; i < 2; i++)
    mma_sync(b, type, lhs, VALUES(rhs.at[i], rhs.at[i + 2]), accs + 4 * i);
}

//===- Out of the registers -------------------------------------------------------------------===//

// Of every eight columns, a lane has two neighbouring ones in two rows that are eight apart.
void place_acc(GpuKernel *k, const Fragments *f, int position, const Index **row,
               const Index **column) {
  int fragment = position / FRAGMENT_ACCS;
  int first_row = fragment / f->columns * FRAGMENT + position / 2 % 2 * 8;
  int first_column = fragment % f->columns * FRAGMENT + position / 4 % 2 * 8 + position % 2;
  *row = ix_offset(k->e.a, digit_of(k, k->thread, 4, 8), first_row);
  *column = scaled_sum(k, digit_of(k, k->thread, 1, 4), 2, ix_constant(k->e.a, first_column));
}

static void store_run(GpuMatmul *p, const WorkgroupBlock *block, const Buffer *accs,
                      const Index *row, const Index *column, int length) {
  GpuKernel *k = p->kernel;
  Emitter *e = &k->e;
  MatmulIndex cell = {block->first.batch, ix_add(e->a, block->first.row, row),
                      ix_add(e->a, block->first.column, column)};
  MlirValue has_row = ix_less(e->a, cell.row, p->operands[LHS].lines);
  MlirValue has_column = ix_less(e->a, cell.column, p->operands[RHS].lines);
  Guard guard = begin_guard(k, s_and(e->b, has_row, has_column));
  Values run = {0};
  for (int i = 0; i < length; i++)
    PUSH(e->b, run, load_element(e, accs, INDICES(row, ix_offset(e->a, column, i))).value);
  for (int i = 0; i < length; i++)
    store_epilogue_at(p, (MatmulIndex){cell.batch, cell.row, ix_offset(e->a, cell.column, i)},
                      run.at[i]);
  end_guard(k, &guard);
}

void reserve_shared(GpuKernel *k, const WorkgroupBlock *block, int64_t operand_bytes) {
  int64_t acc_bytes = (int64_t)block->rows * (block->columns + PADDING) * (int64_t)sizeof(float);
  k->f.shared_bytes = operand_bytes > acc_bytes ? operand_bytes : acc_bytes;
}

void store_block(GpuMatmul *p, const WorkgroupBlock *block, const Fragments *f) {
  GpuKernel *k = p->kernel;
  Emitter *e = &k->e;
  int stride = block->columns + PADDING;
  Buffer accs = {shared_memory(&k->f), f32_type(e->b),
                 .strides = INDICES(ix_constant(e->a, stride), ix_constant(e->a, 1))};
  emit_barrier(&k->f);
  for (int i = 0; i < f->accs.count; i++) {
    const Index *row = NULL;
    const Index *column = NULL;
    place_acc(k, f, i, &row, &column);
    store_element(e, &accs,
                  INDICES(scaled_sum(k, block->warp_row, FRAGMENT, row),
                          scaled_sum(k, block->warp_column, FRAGMENT, column)),
                  (Val){f->accs.at[i]});
  }
  emit_barrier(&k->f);

  int64_t columns = ix_static(p->operands[RHS].lines);
  int length = columns != DYNAMIC && columns % STORED_RUN == 0 ? STORED_RUN : 1;
  int runs = block->columns / length;
  Span rounds = whole_span(e, ix_constant(e->a, block->rows * runs / k->f.threads));
  Loop loop = open_loop(e, rounds, (Values){0});
  const Index *run = scaled_sum(k, loop.counter, k->f.threads, k->thread);
  const Index *row = digit_of(k, run, runs, block->rows);
  store_run(p, block, &accs, row, ix_scale(e->a, digit_of(k, run, 1, runs), length), length);
  close_loop(e, &loop, (Values){0});
}
