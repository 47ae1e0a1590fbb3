// The passes torch-maximize-value-semantics and torch-functionalize.
#include "Conversion/TorchToTorch/Passes.h"
#include "Conversion/ValueSemantics/ValueSemantics.h"
#include "Support/Limits.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

static bool has_mutable_signature(MlirOperation function) {
  MlirType type = mlirTypeAttrGetValue(get_attr(function, "function_type"));
  bool found = false;
  for (intptr_t i = 0; i < mlirFunctionTypeGetNumInputs(type); i++)
    found |= holds_kind(mlirFunctionTypeGetInput(type, i), TORCH_TENSOR);
  for (intptr_t i = 0; i < mlirFunctionTypeGetNumResults(type); i++)
    found |= holds_kind(mlirFunctionTypeGetResult(type, i), TORCH_TENSOR);
  return found;
}

static bool has_mutation(Builder *b, MlirOperation function) {
  Ops ops = ops_under(b, function);
  for (int i = 0; i < ops.count; i++) {
    for (int n = 0; n < result_count(ops.at[i]); n++)
      if (is_mutable(result(ops.at[i], n)))
        return true;
    if (is_mutating(torch_op_name(ops.at[i])) && writes_to_operand(b, ops.at[i]))
      return true;
  }
  return has_mutable_signature(function);
}

//===- One function --------------------------------------------------------------------------===//

// Each step works on a copy, so that a function that is refused stays as it was.
typedef struct {
  MlirOperation function, copy;
  RewriteMode mode;
  Decision *decisions;
  bool is_done;
} Job;

static void decide_step(Builder *b, void *data) {
  Job *job = data;
  b->is_quiet = true;
  Ops candidates = ops_under(b, job->copy);
  for (int i = 0; i < candidates.count; i++)
    if (view_kind(candidates.at[i]) != VIEW_OR_COPY)
      candidates.at[i].ptr = NULL;
  Aliases aliases = {0};
  find_aliases(b, &aliases, job->copy);
  rewrite_function(b, &aliases, job->copy, DROP_WRITES);
  decide_views(b, job->copy, candidates, job->decisions);
}

static void rewrite_step(Builder *b, void *data) {
  Job *job = data;
  b->is_quiet = job->mode == KEEP_SIGNATURE;
  Aliases aliases = {job->decisions};
  find_aliases(b, &aliases, job->copy);
  const Write *hazard = find_hazard(b, &aliases);
  if (hazard && !job->decisions)
    return;
  if (hazard) {
    move_before(b, hazard->op);
    b->subject = torch_op_name(hazard->op);
    fail(b, "it writes to a tensor that may or may not share memory with one that is read later, "
            "as a result of reshape or of control flow may: use view or clone to settle that");
  }
  rewrite_function(b, &aliases, job->copy, job->mode);
  MlirRegion body = mlirOperationGetRegion(job->function, 0);
  mlirRegionTakeBody(body, mlirOperationGetRegion(job->copy, 0));
  set_attr(job->function, "function_type", get_attr(job->copy, "function_type"));
  if (get_attr(job->copy, "res_attrs").ptr)
    set_attr(job->function, "res_attrs", get_attr(job->copy, "res_attrs"));
  job->is_done = true;
}

static bool run_on_copy(Builder *b, void (*step)(Builder *b, void *data), Job *job) {
  job->copy = mlirOperationClone(job->function);
  bool finished = attempt(b, step, job);
  mlirOperationDestroy(job->copy);
  return finished;
}

// Layouts take a lowering to work out, so they are asked for only if something depends on them.
static bool give_value_semantics(Builder *b, MlirOperation function, RewriteMode mode) {
  if (!has_mutation(b, function))
    return true;
  b->loc = mlirOperationGetLocation(function);
  Job job = {function, .mode = mode};
  if (!run_on_copy(b, rewrite_step, &job) || job.is_done)
    return job.is_done;
  job.decisions = NEW(b, Decision, ops_under(b, function).count + 1);
  run_on_copy(b, decide_step, &job);
  return run_on_copy(b, rewrite_step, &job);
}

// The arguments and results of a private function may overlap in ways that only its callers show.
void maximize_value_semantics(Builder *b, MlirOperation root) {
  replace_list_changes(b, root);
  Ops functions = functions_in(b, root);
  for (int i = 0; i < functions.count; i++)
    if (is_public(functions.at[i]) || !has_mutable_signature(functions.at[i]))
      give_value_semantics(b, functions.at[i], KEEP_SIGNATURE);
}

//===- A module ------------------------------------------------------------------------------===//

static MlirOperation callee_of(Ops functions, MlirOperation call) {
  for (int i = 0; i < functions.count; i++)
    if (strcmp(attr_string(get_attr(functions.at[i], "sym_name")),
               attr_string(get_attr(call, "callee"))) == 0)
      return functions.at[i];
  return (MlirOperation){0};
}

// Gives the ops that took the call's place, at any depth.
static Ops inline_call(Builder *b, MlirOperation call, MlirOperation callee) {
  MlirBlock entry = body_of(callee);
  if (mlirBlockGetNextInRegion(entry).ptr || !op_is(mlirBlockGetTerminator(entry), "func.return"))
    fail(b, "a function with mutable tensors must be one block that ends in a return");
  for (MlirOperation outer = call; outer.ptr; outer = mlirOperationGetParentOperation(outer))
    if (outer.ptr == callee.ptr)
      fail(b, "a function with mutable tensors must not be recursive");
  MlirOperation copy = mlirOperationClone(callee);
  for (int i = 0; i < operand_count(call); i++)
    mlirValueReplaceAllUsesOfWith(mlirBlockGetArgument(body_of(copy), i), operand(call, i));
  Ops inlined = ops_under(b, copy);
  Ops body = ops_in(b, body_of(copy));
  for (int i = 0; i + 1 < body.count; i++)
    mlirOperationMoveBefore(body.at[i], call);
  replace_op(call, yielded_values(b, body_of(copy)));
  mlirOperationDestroy(copy);
  inlined.count--; // the return
  return inlined;
}

static void inline_mutable_calls(Builder *b, MlirOperation module) {
  Ops functions = {0};
  Ops all = functions_in(b, module);
  for (int i = 0; i < all.count; i++)
    if (has_mutable_signature(all.at[i]))
      PUSH(b, functions, all.at[i]);
  Ops pending = functions.count ? ops_under(b, module) : (Ops){0};
  for (int budget = MAX_INLINED_OPS; pending.count;) {
    MlirOperation op = pending.at[--pending.count];
    MlirOperation callee = op_is(op, "func.call") ? callee_of(functions, op) : (MlirOperation){0};
    if (!callee.ptr)
      continue;
    b->loc = mlirOperationGetLocation(op);
    Ops inlined = inline_call(b, op, callee);
    budget -= inlined.count;
    if (budget < 0)
      fail(b, "the program must have at most %d ops once its calls are inlined", MAX_INLINED_OPS);
    APPEND(b, pending, only_listed(b, inlined, "func.call"));
  }
  for (int i = 0; i < functions.count; i++)
    if (!is_public(functions.at[i]))
      mlirOperationDestroy(functions.at[i]);
}

void functionalize(Builder *b, MlirOperation module) {
  replace_list_changes(b, module);
  inline_mutable_calls(b, module);
  Ops functions = functions_in(b, module);
  bool failed = false;
  for (int i = 0; i < functions.count; i++)
    failed |= !give_value_semantics(b, functions.at[i], VALUE_SIGNATURE);
  if (failed)
    give_up(b);
}
