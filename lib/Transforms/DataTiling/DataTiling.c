// tallow-data-tiling: stores operands in the layouts that the target's kernels are quickest with.
#include "Analysis/Dataflow.h"
#include "Analysis/Decoding.h"
#include "Support/Integers.h"
#include "Support/Pass.h"
#include "Target/Description/Cpus.h"
#include "Transforms/DataTiling/Rules.h"

#include <stdlib.h>
#include <strings.h>

enum { ON_CPU = 1, ON_GPU = 2, FOR_PACK_OPERANDS = 4 };

// Each rule goes through the whole module before the next one starts.
static const struct {
  DataTilingRule *rule;
  unsigned when;
} rules[] = {
    {.rule = use_token_panels, .when = ON_CPU | ON_GPU},
    {.rule = cancel_token_panels, .when = ON_CPU | ON_GPU},
    {.rule = tile_spmm, .when = ON_CPU},
    {.rule = pad_sparse_rows, .when = ON_GPU},
    {.rule = multiply_integers, .when = ON_CPU | FOR_PACK_OPERANDS},
    {.rule = fold_taps, .when = ON_CPU},
    {.rule = find_winograd_filters, .when = ON_CPU | FOR_PACK_OPERANDS},
    {.rule = pack_contraction, .when = ON_CPU | FOR_PACK_OPERANDS},
    {.rule = keep_gathers_narrow, .when = ON_CPU | ON_GPU | FOR_PACK_OPERANDS},
    {.rule = keep_weights_narrow, .when = ON_CPU | ON_GPU | FOR_PACK_OPERANDS},
    {.rule = share_packed_weight, .when = ON_CPU | FOR_PACK_OPERANDS},
    {.rule = split_over_pixels, .when = ON_CPU},
    {.rule = segment_scatter, .when = ON_CPU},
    {.rule = split_reduction, .when = ON_CPU},
};

// A Vulkan device tells its size only when the code runs. Any size gives right code for it.
enum { USUAL_SUBGROUP = 32, MAX_SUBGROUP = 128 };

static void apply_rule(DataTiler p, MlirOperation function, DataTilingRule *rule, bool verifies) {
  Builder *b = p.b;
  p.constant_ops = find_constant_ops(b, function);
  p.inflation = measure_inflation(b, function, &p.constant_ops);
  p.function = function;
  Ops ops = ops_under(b, function);
  bool has_changed = false;
  for (int i = 0; i < ops.count; i++) {
    move_before(b, ops.at[i]);
    bool changes = rule(&p, ops.at[i]);
    if (changes && verifies && !mlirOperationVerify(function))
      fail(b, "the data tiling of this op left invalid IR");
    has_changed |= changes;
  }
  if (has_changed)
    erase_unused_ops(b, function);
}

static void apply_rules(Builder *b, MlirOperation module, unsigned when, int subgroup,
                        bool verifies) {
  DataTiler p = {b,
                 subgroup,
                 .packings = &(Map){0},
                 .winograd_filters = &(Map){0},
                 .decoded_packings = &(Map){0},
                 .segments = &(Map){0},
                 .code_layouts = &(Map){0}};
  Ops functions = host_functions(b, module);
  for (int i = 0; i < COUNT(rules); i++)
    for (int j = 0; j < functions.count && rules[i].when & when; j++)
      apply_rule(p, functions.at[j], rules[i].rule, verifies);
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  bool verifies = option_is(b, "verify-each", options[2], "true", "false");
  if (strcasecmp(options[0], "cuda") != 0 && strcasecmp(options[0], "vulkan") != 0 &&
      strcasecmp(options[0], "gpu") != 0) {
    select_cpu_target(b, module, options[0]);
    apply_rules(b, module, ON_CPU, 0, verifies);
    return;
  }
  char *end = NULL;
  long size = *options[1] ? strtol(options[1], &end, 10) : USUAL_SUBGROUP;
  if ((end && *end) || size > MAX_SUBGROUP || !is_power_of_two(size))
    fail(b, "subgroup-size must be a power of two up to %d, not '%s'", MAX_SUBGROUP, options[1]);
  apply_rules(b, module, ON_GPU, (int)size, verifies);
}

const PassInfo data_tiling_pass = {
    .name = "tallow-data-tiling",
    .summary = "Pack the operands of matmuls, convolutions and SpMMs, and split long reductions",
    .run = run,
    .needs_module = true,
    .options = {
        {"target",
         "vulkan, cuda, gpu for either, or a CPU target; by default the module's, else host", ""},
        {"subgroup-size", "the lanes of a GPU's warp or subgroup; by default 32", ""},
        {"verify-each", "true to verify the IR after every single rewrite", "false"}}};

static void pack_operands(Builder *b, MlirOperation module, const char *const *options) {
  select_cpu_target(b, module, options[0]);
  apply_rules(b, module, FOR_PACK_OPERANDS, 0, false);
}

const PassInfo pack_operands_pass = {
    .name = "tallow-cpu-pack-operands",
    .summary = "Pack the rhs of each dense contraction into panels",
    .run = pack_operands,
    .needs_module = true,
    .options = {
        {"target", "a CPU target, such as avx2 or neon; by default the module's, else host", ""}}};
