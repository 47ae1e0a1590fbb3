// tallow-canonicalize-input: rewrites the idioms of other stacks' linalg into those that fusion and
// data tiling go by. Tallow's own conversion emits the latter.
#include "Analysis/Dataflow.h"
#include "Support/Pass.h"
#include "Support/SparseEncoding.h"
#include "Transforms/Input/Input.h"

// Each rule goes through the whole function before the next one starts. It goes backwards, so that
// a pattern is found ahead of any that it ends with.
static InputRule *const rules[] = {drop_unused_results, raise_softmax, inline_splats,
                                   fold_repeated_rhs, multiply_out_powers};

bool is_dense_generic(Builder *b, MlirOperation generic) {
  Values operands = operands_of(b, generic);
  return result_count(generic) && !any_value(operands, is_sparse);
}

static void canonicalize(Builder *b, MlirOperation function) {
  if (simplify_sizes(b, function))
    erase_unused_ops(b, function);
  if (put_channels_first(b, function))
    erase_unused_ops(b, function);
  Ops ops = only_listed(b, ops_under(b, function), "linalg.generic");
  for (int i = 0; i < COUNT(rules); i++) {
    bool has_changed = false;
    for (int j = ops.count - 1; j >= 0; j--) {
      move_before(b, ops.at[j]);
      has_changed |= is_dense_generic(b, ops.at[j]) && rules[i](b, ops.at[j]);
    }
    if (has_changed) {
      erase_unused_ops(b, function);
      ops = only_listed(b, ops_under(b, function), "linalg.generic");
    }
  }
}

const PassInfo canonicalize_input_pass = {
    "tallow-canonicalize-input",
    .summary = "Bring other stacks' sizes, layouts, softmax and broadcasts into Tallow's forms",
    .for_each = host_functions, .apply = canonicalize};
