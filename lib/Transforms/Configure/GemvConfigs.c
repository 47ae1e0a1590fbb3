// The configs of a GPU's kernels for few rows: GEMVs, and attention that is split over its keys.
// Where M is dynamic, they stand beside the tiled kernel's, and `gemv_m` says when each runs.
#include "Analysis/Contiguity.h"
#include "Analysis/Decoding.h"
#include "Dialect/Tallow/Attributes.h"
#include "Transforms/Configure/Configurer.h"

enum {
  CHUNK_BITS = 128, // what a thread loads at once
  MIN_GEMV_K = 64,
  MAX_MR = 8,
  MAX_PRODUCTS = 1024, // in one trip of a thread, which bounds the compile time
  // Each row that has its own workgroups decodes the rhs again, and reads it from the cache.
  FEW_ROWS = 8,
  FEW_ROWS_FOR_TENSOR_CORES = 4,
  MANY_KEYS = 512,
};

// Whether the config is for few rows at all. `most` is the default limit, or 0 for none.
static bool choose_row_limit(Configurer *c, int64_t rows, int most, KernelKind kind) {
  return c->config.kind == (int)kind || (rows == DYNAMIC && CHOOSE(c, gemv_m, most));
}

//===- GEMVs ----------------------------------------------------------------------------------===//

static bool can_be_gemv(Builder *b, const MatmulShape *s) {
  return s->c.k.count == 1 && s->k > 0 && s->acc_bytes == 4 && !reads_window(&s->g, 0) &&
         s->n > 0 && !is_complex(loaded_type(b, s->g.operands.at[1]));
}

static int gemv_row_limit(const Configurer *c, const MatmulShape *s) {
  if (!can_be_gemv(c->b, s) || s->k < MIN_GEMV_K || s->n < FEW_ROWS)
    return 0;
  bool has_halves = is_half(loaded_type(c->b, s->g.operands.at[1]));
  return has_halves && c->chip->instruction != FMA ? FEW_ROWS_FOR_TENSOR_CORES : FEW_ROWS;
}

bool prefers_gemv(const Configurer *c) {
  MatmulShape s = matmul_shape(c->b, c->contractions.at[0]);
  return s.m > 0 && s.m <= gemv_row_limit(c, &s);
}

// The width of the narrowest type on the way back through what decodes or rearranges a tensor.
static int narrowest_bits(Builder *b, MlirValue tensor) {
  MlirOperation op = definer(tensor);
  int bits = bit_width(loaded_type(b, tensor));
  bool goes_on = op.ptr && (get_attr(op, ATTR_DECODE).ptr || is_view(b, op));
  return (int)clamp(goes_on ? narrowest_bits(b, operand(op, 0)) : bits, 8, bits);
}

// Codes of 4 bits get the runs of bytes. Longer ones would spread the loads of the lhs too far.
static int run_length(Builder *b, const MatmulShape *s) {
  MlirValue rhs = s->g.operands.at[1];
  if (picked_from(b, definer(rhs)).ptr)
    rhs = picked_from(b, definer(rhs));
  return CHUNK_BITS / narrowest_bits(b, rhs);
}

// The smallest that fills the device, since each thread then has more terms for each sum.
static int default_group_size(const Config *x, const MatmulShape *s) {
  enum { ADJACENT_GROUPS = 4 }; // of interleaved ones, which then read whole sectors
  int most = x->gemv_group_order == INTERLEAVED ? GEMV_THREADS / ADJACENT_GROUPS : GEMV_THREADS;
  int64_t groups = known_or(s->batch, 1) * ceil_div(s->n, x->gemv_nr);
  int filling = power_of_two(THREADS_TO_FILL_DEVICE / (groups ? groups : 1), WARP, most);
  return power_of_two(s->k / x->gemv_kr, 1, filling);
}

void configure_gemv(Configurer *c) {
  Builder *b = c->b;
  MatmulShape s = matmul_shape(b, c->contractions.at[0]);
  if (!choose_row_limit(c, s.m, gemv_row_limit(c, &s), GEMV_KERNEL))
    return;
  expect(c, can_be_gemv(b, &s),
         "a GEMV needs 32-bit sums, static N and K, and one plain loop for K");
  const Config *x = &c->config;
  bool along_n = contiguous_loop(b, &s.g, 1) == s.c.n;
  along_n = CHOOSE(c, gemv_group_order, along_n ? INTERLEAVED : ADJACENT) == INTERLEAVED;
  int run = run_length(b, &s);
  int across = along_n || run > 8 ? 8 : 4; // runs of codes share their loads of the lhs
  CHOOSE(c, gemv_mr, clamp(known_or(s.m, 1), 1, 4));
  CHOOSE(c, gemv_nr, along_n ? run : across);
  CHOOSE(c, gemv_kr, common_divisor(s.k, along_n ? across : run));
  expect(c, s.k % x->gemv_kr == 0 && x->gemv_mr * x->gemv_nr * x->gemv_kr <= MAX_PRODUCTS,
         "'gemv_kr' must divide K, and its product with 'gemv_mr' and 'gemv_nr' be at most %d",
         MAX_PRODUCTS);
  expect(c, is_power_of_two(CHOOSE(c, gemv_group_size, default_group_size(x, &s))),
         "'gemv_group_size' must be a power of two");
}

//===- Attention ------------------------------------------------------------------------------===//

// The rows that one query has: those of the heads that share its keys.
static int64_t rows_of_query(Builder *b, const MatmulShape *s) {
  int64_t rows = 1;
  for (int i = 0; i < s->c.m.count; i++)
    rows *= known_or(static_extent(b, &s->g, (int)s->c.m.at[i]), 1);
  return rows;
}

static bool can_split_keys(const Configurer *c) {
  int64_t widths[] = {matmul_shape(c->b, c->contractions.at[0]).k,
                      matmul_shape(c->b, c->contractions.at[1]).n};
  return widths[0] > 0 && widths[0] <= MAX_HEAD_SIZE && widths[1] > 0 && widths[1] <= MAX_HEAD_SIZE;
}

static int attention_row_limit(const Configurer *c, const MatmulShape *s) {
  enum { MOST = 128 };
  if (!can_split_keys(c) || known_or(s->n, INT64_MAX) < MANY_KEYS)
    return 0;
  return s->m == DYNAMIC ? (int)clamp(rows_of_query(c->b, s), FEW_ROWS / 2, MOST) : 2 * FEW_ROWS;
}

bool prefers_decode_attention(const Configurer *c) {
  MatmulShape s = matmul_shape(c->b, c->contractions.at[0]);
  return s.m > 0 && s.m <= attention_row_limit(c, &s);
}

void configure_decode_attention(Configurer *c) {
  MatmulShape s = matmul_shape(c->b, c->contractions.at[0]);
  if (!choose_row_limit(c, s.m, attention_row_limit(c, &s), DECODE_ATTENTION_KERNEL))
    return;
  expect(c, can_split_keys(c), "attention's heads must have a static size from 1 to %d",
         MAX_HEAD_SIZE);
  const Config *x = &c->config;
  CHOOSE(c, gemv_mr, clamp(rows_of_query(c->b, &s), 1, MAX_MR)), CHOOSE(c, gemv_nc, KEY_BLOCK);
  expect(c, x->gemv_mr <= MAX_MR && is_power_of_two(x->gemv_nc) && x->gemv_nc >= 16,
         "'gemv_mr' must be at most %d, and 'gemv_nc' a power of two from 16 on", MAX_MR);
}
