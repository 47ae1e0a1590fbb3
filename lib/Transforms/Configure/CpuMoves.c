// The table of a tuner's moves on a CPU. They leave alone the K blocks, and the lanes of a loop
// nest, since those decide which terms are added first.
#include "Transforms/Configure/Configurer.h"
#include "Transforms/Configure/Moves.h"

#include <string.h>

enum {
  MAX_TUNED_MR = 14,
  FIRST_PREFETCH = 256, // bytes, which moves scale if there was none
};

// What a move works on: the config, and the matmul that one of its tiles belongs to.
typedef struct {
  const CpuTarget *cpu;
  Config *config;
  RegisterTile *tile;
  int64_t m, n, lanes;
} Subject;

static void set_mr(const Subject *s, int64_t mr) {
  s->tile->mr = (int)clamp(mr, 1, smaller(known_or(s->m, MAX_TUNED_MR), MAX_TUNED_MR));
}

// The tallest tile that leaves registers for one row of the rhs and an element of the lhs.
static void set_vectors(const Subject *s, int vectors) {
  if ((vectors - 1) * s->lanes >= known_or(s->n, INT64_MAX))
    return;
  s->tile->nr = vectors * (int)s->lanes;
  set_mr(s, (s->cpu->registers - vectors - 1) / vectors);
}

static void add_rows(const Subject *s, int rows) { set_mr(s, s->tile->mr + rows); }

// A negative factor divides.
static int64_t scaled(int64_t value, int factor) {
  return factor > 0 ? value * factor : ceil_div(value, -factor);
}

static void scale_block(int *block, int factor, int64_t extent) {
  if (factor < 0 || *block < known_or(extent, INT64_MAX))
    *block = (int)scaled(smaller(*block, known_or(extent, INT64_MAX)), factor);
}

static void scale_mc(const Subject *s, int factor) { scale_block(&s->config->mc, factor, s->m); }
static void scale_nc(const Subject *s, int factor) { scale_block(&s->config->nc, factor, s->n); }

static void scale_prefetch(const Subject *s, int factor) {
  int *bytes = &s->config->prefetch;
  *bytes = (int)scaled(*bytes ? *bytes : FIRST_PREFETCH, factor);
}

static void scale_gemv_nr(const Subject *s, int factor) {
  s->config->gemv_nr = (int)scaled(s->config->gemv_nr, factor);
}

static void scale_gemv_prefetch(const Subject *s, int factor) {
  s->config->gemv_prefetch = (int)scaled(s->config->gemv_prefetch, factor);
}

static void scale_task(const Subject *s, int factor) {
  s->config->task_vectors = (int)scaled(s->config->task_vectors, factor);
}

static void scale_transpose_block(const Subject *s, int factor) {
  s->config->transpose_block = (int)scaled(s->config->transpose_block, factor);
}

enum {
  MATMULS = 1 << CONTRACTION_KERNEL | 1 << WINOGRAD_KERNEL,
  ATTENTION = 1 << ATTENTION_KERNEL,
  PIXEL_ROWS = 1 << DEPTHWISE_KERNEL,
  TILED = MATMULS | ATTENTION,
  LOOP_NESTS = 1 << ELEMENTWISE_KERNEL | 1 << PACK_KERNEL | 1 << REDUCTION_KERNEL,
};

// The likeliest gains come first.
static const struct {
  unsigned kinds;
  void (*apply)(const Subject *s, int amount);
  int amount;
  bool is_for_values; // attention's second matmul
} moves[] = {
    {TILED, set_vectors, 4},
    {MATMULS, scale_nc, 4},
    {TILED, set_vectors, 2},
    {ATTENTION, set_vectors, 4, true},
    {TILED, scale_mc, 2},
    {TILED, set_vectors, 3},
    {TILED, scale_mc, -2},
    {MATMULS, scale_nc, -2},
    {TILED, scale_prefetch, 2},
    {TILED, add_rows, -1},
    {ATTENTION, set_vectors, 2, true},
    {MATMULS, scale_nc, 2},
    {TILED, scale_prefetch, -2},
    {TILED, add_rows, -2},
    {TILED, add_rows, 1},
    {ATTENTION, add_rows, -2, true},
    {MATMULS, scale_gemv_nr, 2},
    {MATMULS, scale_gemv_nr, -2},
    {MATMULS, scale_gemv_prefetch, 2},
    {MATMULS, scale_gemv_prefetch, -2},
    {MATMULS, scale_mc, -4},
    {MATMULS, scale_mc, 8},
    {MATMULS, scale_nc, 16},
    {TILED, set_vectors, 5},
    {TILED, set_vectors, 6},
    {TILED, set_vectors, 1},
    {PIXEL_ROWS, add_rows, 2},
    {PIXEL_ROWS, add_rows, -2},
    {PIXEL_ROWS, add_rows, 6},
    {1 << SPARSE_KERNEL, scale_mc, 2},
    {1 << SPARSE_KERNEL, scale_mc, -2},
    {LOOP_NESTS, scale_task, 4},
    {LOOP_NESTS, scale_task, -4},
    {LOOP_NESTS, scale_transpose_block, 2},
    {LOOP_NESTS, scale_transpose_block, -2},
};

// A kernel with `split_k` is launched once for each phase, so no other can stand in for one launch.
static bool is_tunable(Builder *b, MlirOperation kernel) {
  Config config = read_config(b, kernel);
  return config.split_k <= 1 &&
         (TILED | PIXEL_ROWS | LOOP_NESTS | 1 << SPARSE_KERNEL) >> config.kind & 1;
}

static int nearest_multiple(int value, int step) {
  return value < step ? step : (value + step / 2) / step * step;
}

static bool make(Builder *b, MlirOperation kernel, const MoveRules *rules, int move,
                 Config *config) {
  const CpuTarget *cpu = rules->cpu;
  const Config before = *config;
  unsigned kind = 1U << config->kind;
  if (!(moves[move].kinds & kind))
    return false;
  bool is_for_values = moves[move].is_for_values;
  Subject s = {cpu, config, is_for_values ? &config->pv_tile : &config->tile, DYNAMIC, DYNAMIC};
  Ops ops = ops_in(b, body_of(kernel));
  bool keeps_blocks = kind & ATTENTION && skips_blindly(ops);
  int panel = 1;
  if (kind & TILED) {
    MlirOperation op = contractions_in(b, ops).at[is_for_values];
    MatmulShape shape = matmul_shape(b, op);
    s.m = shape.m;
    s.n = shape.n;
    panel = panel_width(b, op);
    s.lanes = smaller(cpu->vector_bytes / shape.acc_bytes, panel);
  }
  moves[move].apply(&s, moves[move].amount);
  if (kind & TILED && !keeps_blocks)
    config->mc = nearest_multiple(config->mc, config->tile.mr);
  if (kind & MATMULS)
    config->nc = nearest_multiple(config->nc, config->tile.nr);
  if (keeps_blocks &&
      (config->mc != before.mc || !(config->tile.nr % panel) != !(before.tile.nr % panel)))
    return false;
  return try_config((Configurer){b, cpu, .kernel = kernel}, config) &&
         memcmp(config, &before, sizeof before) != 0;
}

const MoveTable cpu_moves = {COUNT(moves), is_tunable, make};
