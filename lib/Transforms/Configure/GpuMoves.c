// The table of a tuner's moves on a GPU. The rules for configs decide which of them a kernel takes.
#include "Analysis/Combiner.h"
#include "Transforms/Configure/Configurer.h"
#include "Transforms/Configure/Moves.h"

#include <mlir-c/BuiltinTypes.h>
#include <string.h>

enum { TWICE = 2, HALF = -2, FOURFOLD = 4, QUARTER = -4, KEYS = sizeof(Config) / sizeof(int) };

enum {
  MATMUL = 1 << CONTRACTION_KERNEL,
  ATTENTION = 1 << ATTENTION_KERNEL,
  TILED = MATMUL | ATTENTION,
  GEMV = 1 << GEMV_KERNEL | MATMUL, // which has one beside it if M is dynamic
  DECODING = 1 << DECODE_ATTENTION_KERNEL | ATTENTION,
  REDUCTION = 1 << REDUCTION_KERNEL,
  ROWS = 1 << ROWS_KERNEL,
  GROUPS = REDUCTION | ROWS,
  ELEMENTWISE = 1 << ELEMENTWISE_KERNEL | 1 << PACK_KERNEL,
};

typedef enum { KEEPS_BITS, MOVES_QUERY_BLOCKS, REORDERS_SUMS } Effect;

// A move applies only if the kernel has each key that it scales or adds to.
typedef struct {
  unsigned kinds;
  Effect effect;
  Config scale, add, set;
  bool starts_afresh; // the keys that it does not set get their defaults
} Move;

// The likeliest gains come first.
static const Move moves[] = {
    {GEMV, .scale = {.gemv_nr = TWICE}},
    {GEMV, .scale = {.gemv_nr = HALF}},
    {GEMV, REORDERS_SUMS, .scale = {.gemv_group_size = TWICE}},
    {GEMV, REORDERS_SUMS, .scale = {.gemv_group_size = HALF}},
    {GEMV, REORDERS_SUMS, .scale = {.gemv_kr = TWICE}},
    {DECODING, REORDERS_SUMS, .scale = {.gemv_nc = TWICE}},
    {DECODING, REORDERS_SUMS, .scale = {.gemv_nc = HALF}},
    {GEMV | DECODING, .scale = {.gemv_mr = HALF}},
    {MATMUL, .scale = {.nc = HALF, .tile.nr = HALF}},
    {MATMUL, .scale = {.nc = TWICE, .tile.nr = TWICE}},
    {MATMUL, .scale = {.mc = TWICE}},
    {MATMUL, .scale = {.mc = HALF}},
    {TILED, .add = {.pipeline_depth = 1}},
    {TILED, .add = {.pipeline_depth = -1}},
    {MATMUL, .scale = {.mc = TWICE, .tile.mr = TWICE}},
    {MATMUL, .scale = {.mc = HALF, .tile.mr = HALF}},
    {MATMUL, .scale = {.nc = TWICE}},
    {MATMUL, .scale = {.nc = HALF}},
    {MATMUL, .scale = {.nc = HALF, .tile.nr = HALF}, .add = {.pipeline_depth = 2}},
    {MATMUL, .scale = {.nc = TWICE, .tile.nr = TWICE}, .add = {.pipeline_depth = -1}},
    {MATMUL, .scale = {.mc = TWICE, .nc = HALF}},
    {MATMUL, .scale = {.mc = HALF, .nc = TWICE}},
    {MATMUL, .scale = {.tile.nr = HALF}},
    {MATMUL, .scale = {.tile.nr = TWICE}},
    {MATMUL, REORDERS_SUMS, .set = {.instruction = MMA_SYNC}, .starts_afresh = true},
    {TILED, REORDERS_SUMS, .set = {.cooperative_matrices = UNUSED}},
    {ATTENTION, REORDERS_SUMS, .scale = {.nc = TWICE}},
    {ATTENTION, MOVES_QUERY_BLOCKS, .scale = {.mc = TWICE}},
    {ATTENTION, REORDERS_SUMS, .scale = {.nc = HALF}},
    {ATTENTION, MOVES_QUERY_BLOCKS, .scale = {.mc = HALF}},
    {ATTENTION, MOVES_QUERY_BLOCKS, .scale = {.mc = TWICE, .tile.mr = TWICE}},
    {ATTENTION, MOVES_QUERY_BLOCKS, .scale = {.mc = HALF, .tile.mr = HALF}},
    {TILED, .scale = {.tile.kc = TWICE}},
    {TILED, .scale = {.tile.kc = HALF}},
    {TILED, MOVES_QUERY_BLOCKS, .scale = {.tile.mr = HALF}},
    {TILED, MOVES_QUERY_BLOCKS, .scale = {.tile.mr = TWICE}},
    {GROUPS | ATTENTION, REORDERS_SUMS, .scale = {.group_size = TWICE}},
    {GROUPS | ATTENTION, REORDERS_SUMS, .scale = {.group_size = HALF}},
    {GROUPS, .scale = {.threads = TWICE}},
    {GROUPS, .set = {.threads = 128}},
    {GROUPS, .set = {.threads = 64}},
    {GROUPS, REORDERS_SUMS, .scale = {.group_size = QUARTER}},
    {REDUCTION, REORDERS_SUMS, .scale = {.group_size = FOURFOLD}},
    {REDUCTION, REORDERS_SUMS, .scale = {.split_k = QUARTER}},
    {REDUCTION, REORDERS_SUMS, .scale = {.split_k = FOURFOLD}},
    {ELEMENTWISE, .scale = {.threads = TWICE}},
    {ELEMENTWISE, .set = {.task_vectors = 4}},
    {ELEMENTWISE, .set = {.lanes = 4}},
    {ELEMENTWISE, .scale = {.threads = HALF}},
    {ELEMENTWISE, .set = {.task_vectors = 1}},
    {ELEMENTWISE, .set = {.task_vectors = 2}},
    {ELEMENTWISE, .set = {.lanes = 8}},
    {ELEMENTWISE, .scale = {.transpose_block = TWICE}},
    {ELEMENTWISE, .scale = {.transpose_block = HALF}},
};

static bool is_tunable(Builder *b, MlirOperation kernel) {
  return read_config(b, kernel).kind != LOOPS_KERNEL;
}

// Integer sums, maxima and minima come out the same in any order.
static bool rounds_as_it_reduces(Builder *b, Ops ops) {
  for (int i = 0; i < ops.count; i++) {
    Generic g = is_reduction(b, ops.at[i]) ? read_generic(b, ops.at[i]) : (Generic){0};
    const Combiner *combiner = g.op.ptr ? find_combiner(b, &g, &(MlirOperation){0}) : NULL;
    bool is_exact = combiner && (mlirTypeIsAInteger(element_of(result(g.op, 0))) ||
                                 combiner == combiner_named("arith.maximumf") ||
                                 combiner == combiner_named("arith.minimumf"));
    if (g.op.ptr && !is_exact)
      return true;
  }
  return false;
}

static bool changes_bits(Builder *b, MlirOperation kernel, Effect effect) {
  Ops ops = ops_in(b, body_of(kernel));
  return effect == REORDERS_SUMS ? rounds_as_it_reduces(b, ops)
                                 : effect == MOVES_QUERY_BLOCKS && skips_blindly(ops);
}

static bool apply(const Move *move, Config *config) {
  int keys[KEYS];
  int scale[KEYS];
  int add[KEYS];
  int set[KEYS];
  memcpy(keys, move->starts_afresh ? &(Config){0} : config, sizeof keys);
  memcpy(scale, &move->scale, sizeof keys);
  memcpy(add, &move->add, sizeof keys);
  memcpy(set, &move->set, sizeof keys);
  for (int i = 0; i < KEYS; i++) {
    bool was_missing = !keys[i];
    keys[i] = scale[i] > 0 ? keys[i] * scale[i] : scale[i] ? keys[i] / -scale[i] : keys[i];
    keys[i] = set[i] ? set[i] : keys[i] + add[i];
    if ((scale[i] || add[i]) && (was_missing || keys[i] <= 0))
      return false;
  }
  memcpy(config, keys, sizeof keys);
  return true;
}

static bool make(Builder *b, MlirOperation kernel, const MoveRules *rules, int number,
                 Config *config) {
  const Move *move = &moves[number];
  const Config before = *config;
  if (!(move->kinds >> config->kind & 1) || !apply(move, config) ||
      !try_config((Configurer){b, .chip = rules->chip, kernel}, config))
    return false;
  // Another block may suit cooperative matrices, which add in their own order on some other device.
  bool keeps_bits = !changes_bits(b, kernel, move->effect) &&
                    config->cooperative_matrices == before.cooperative_matrices;
  return (keeps_bits || rules->reorders_sums) && memcmp(config, &before, sizeof before) != 0;
}

const MoveTable gpu_moves = {COUNT(moves), is_tunable, make};
