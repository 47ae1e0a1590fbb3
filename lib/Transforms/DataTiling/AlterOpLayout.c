// tallow-alter-op-layout: gives ops the layouts that the target's kernels are quickest with.
#include "Analysis/Dataflow.h"
#include "Support/Encoding.h"
#include "Transforms/DataTiling/Rules.h"

#include <mlir-c/Pass.h>
#include <stdlib.h>
#include <strings.h>

typedef enum { ON_CPU = 1, ON_GPU = 2 } Devices;

// Each rule goes through all ops before the next one starts.
static const struct {
  unsigned devices;
  DataTilingRule *rule;
} rules[] = {
    {ON_CPU | ON_GPU, use_token_panels},    // for SpMMs
    {ON_CPU | ON_GPU, cancel_token_panels}, // between neighbouring ones
    {ON_CPU, tile_spmm},
    {ON_GPU, pad_sparse_rows},
    {ON_CPU, pack_contraction}, // for dense products and convolutions
    {ON_CPU, split_reduction},
};

static const char *const gpus[] = {"cuda", "vulkan", "gpu"};

// A Vulkan device tells its size only when the code runs. Any size gives right code for it.
enum { USUAL_SUBGROUP = 32, MAX_SUBGROUP = 128 };

void apply_rule(DataTiler p, MlirOperation module, DataTilingRule *rule, bool verifies_each) {
  Builder *b = p.b;
  Ops functions = host_functions(b, module);
  for (int i = 0; i < functions.count; i++) {
    p.constant_ops = find_constant_ops(b, functions.at[i]);
    p.sizes = (Map){0};
    Ops ops = ops_under(b, functions.at[i]);
    for (int j = 0; j < ops.count; j++) {
      move_before(b, ops.at[j]);
      if (rule(&p, ops.at[j]) && verifies_each && !mlirOperationVerify(functions.at[i]))
        fail(b, "the layout rewrite of this op left invalid IR");
    }
    erase_unused_ops(b, functions.at[i]);
  }
}

// Whether the op is one that the steps ahead of this pass in a pipeline leave none of.
static bool is_from_earlier_stage(MlirOperation op) {
  for (int i = 0; i < operand_count(op); i++)
    if (is_sparse(operand(op, i)))
      return true;
  return op_in_dialect(op, "torch") ||
         (op_in_dialect(op, "linalg") && mlirOperationGetNumRegions(op) &&
          !op_is(op, "linalg.generic"));
}

static void ignore_text(MlirStringRef text, void *data) { (void)text, (void)data; }

// So the pass also runs by itself. The conversion infers the types that torch ops leave unknown.
static void run_earlier_stages(Builder *b, MlirOperation module) {
  static const char steps[] =
      "torch-backend-to-linalg-on-tensors-backend-pipeline,tallow-normalize-pipeline";
  Ops ops = ops_under(b, module);
  bool is_needed = false;
  for (int i = 0; i < ops.count; i++)
    is_needed |= is_from_earlier_stage(ops.at[i]);
  if (!is_needed)
    return;
  MlirPassManager manager = mlirPassManagerCreate(b->context);
  bool succeeded =
      mlirLogicalResultIsSuccess(mlirOpPassManagerAddPipeline(
          mlirPassManagerGetAsOpPassManager(manager), string_ref(steps), ignore_text, NULL)) &&
      mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, module));
  mlirPassManagerDestroy(manager);
  if (!succeeded)
    fail(b, "cannot choose layouts, because an earlier stage has failed");
}

static DataTiler tiler_for(Builder *b, MlirOperation module, const char *name,
                           const char *subgroup) {
  for (int i = 0; i < COUNT(gpus); i++) {
    if (strcasecmp(name, gpus[i]) != 0)
      continue;
    char *end = NULL;
    long size = *subgroup ? strtol(subgroup, &end, 10) : USUAL_SUBGROUP;
    if ((end && *end) || size < 1 || size > MAX_SUBGROUP || (size & (size - 1)))
      fail(b, "subgroup-size must be a power of two up to %d, not '%s'", MAX_SUBGROUP, subgroup);
    return (DataTiler){b, .subgroup = (int)size};
  }
  DataTiler p = {b, *name ? find_target(b, name) : target_of(b, module)};
  set_attr(module, ATTR_TARGET, string_attr(b, p.target->name));
  return p;
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  DataTiler p = tiler_for(b, module, options[0], options[1]);
  bool verifies_each = strcasecmp(options[2], "true") == 0;
  if (!verifies_each && strcasecmp(options[2], "false") != 0)
    fail(b, "verify-each must be true or false, not '%s'", options[2]);
  run_earlier_stages(b, module);
  for (int i = 0; i < COUNT(rules); i++)
    if (rules[i].devices & (p.target ? ON_CPU : ON_GPU))
      apply_rule(p, module, rules[i].rule, verifies_each);
}

const PassInfo alter_op_layout_pass = {
    "tallow-alter-op-layout", "Give products and convolutions the layouts that suit the target",
    run, .needs_module = true,
    .options = {
        {"target",
         "vulkan, cuda, gpu for either, or a CPU target; by default the module's, else host", ""},
        {"subgroup-size", "the lanes of a GPU's warp or subgroup; by default 32", ""},
        {"verify-each", "true to verify the IR after every single rewrite", "false"}}};
