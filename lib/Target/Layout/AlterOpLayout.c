// tallow-alter-op-layout: gives ops the layouts that the target's kernels are quickest with.
#include "Target/Layout/Rules.h"
#include "Transforms/Dataflow.h"

#include <strings.h>

typedef enum { ON_CPU = 1, ON_GPU = 2 } Devices;

// Each rule goes through all ops before the next one starts.
static const struct {
  Devices devices;
  LayoutRule *rule;
} rules[] = {
    {ON_CPU, pack_contraction},
};

void apply_layout_rule(Packer p, MlirOperation module, LayoutRule *rule, bool verifies_each) {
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
  }
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  Packer p = {b, *options[0] ? find_target(b, options[0]) : target_of(b, module)};
  set_attr(module, HINT_TARGET, string_attr(b, p.target->name));
  for (int i = 0; i < COUNT(rules); i++)
    if (rules[i].devices & (p.target ? ON_CPU : ON_GPU))
      apply_layout_rule(p, module, rules[i].rule, strcasecmp(options[1], "true") == 0);
}

const PassInfo alter_op_layout_pass = {
    "tallow-alter-op-layout", "Give products and convolutions the layouts that suit the target",
    run, .needs_module = true,
    .options = {
        {"target", "avx512, avx2, neon, generic or host; by default the module's, else host", ""},
        {"verify-each", "true to verify the IR after every single rewrite", "false"}}};
