// torch-restructure-non-constant-axes: writes the branches of Driver/Choices.h in the torch
// dialect, for a back end that takes dims, flags and modes only as constants.
#include "Conversion/Driver/Choices.h"
#include "Conversion/TorchToTorch/Build.h"
#include "Conversion/TorchToTorch/Passes.h"

typedef struct {
  MlirOperation op;
  const Choices *choices;
  Types types; // of the branches' results
} Expansion;

static MlirValue variable_value(MlirOperation op, Variable v) {
  MlirValue whole = operand(op, v.position);
  return v.element < 0 ? whole : operand(list_constructor(whole), v.element);
}

static Values build_leaf(Builder *b, const Expansion *e, Ints row) {
  Values operands = operands_of(b, e->op);
  for (int i = 0; i < row.count; i++) {
    Variable v = e->choices->variables.at[i];
    MlirValue value = v.is_flag ? build_torch_bool(b, row.at[i]) : build_torch_int(b, row.at[i]);
    if (v.element >= 0) {
      Values elements = operands_of(b, definer(operands.at[v.position]));
      elements.at[v.element] = value;
      value = build_torch_list(b, type_of(value), elements);
    }
    operands.at[v.position] = value;
  }
  return results_of(b, build_like(b, e->op, operands, e->types));
}

static MlirValue build_test(Builder *b, MlirValue given, Variable v, int64_t value) {
  if (v.is_flag)
    return value ? given : build_bool_op(b, "aten.__not__", VALUES(given));
  MlirValue front = build_torch_int(b, value);
  front = build_bool_op(b, "aten.eq.int", VALUES(given, front));
  if (!v.period)
    return front;
  MlirValue back = build_torch_int(b, value - v.period);
  back = build_bool_op(b, "aten.eq.int", VALUES(given, back));
  return build_bool_op(b, "aten.__or__.bool", VALUES(front, back));
}

static Values expand(Builder *b, const Expansion *e, Subtree rest) {
  Ints row = e->choices->rows.at[rest.first];
  if (rest.variable == row.count)
    return build_leaf(b, e, row);
  Variable v = e->choices->variables.at[rest.variable];
  MlirValue holds = build_test(b, variable_value(e->op, v), v, row.at[rest.variable]);
  Subtree head = split_subtree(e->choices, &rest);
  if (rest.first == rest.end) {
    build_torch_assert(b, holds, unsuitable_value(b, find_schema(b, torch_op_name(e->op)), v));
    return expand(b, e, head);
  }
  MlirOperation branch =
      build_op(b, (OpSpec){"torch.prim.If", VALUES(holds), e->types, .regions = 2});
  Cursor outside = move_to_end(b, add_block(b, branch, 0, (Types){0}));
  build_effect(b, "torch.prim.If.yield", expand(b, e, head));
  move_to_end(b, add_block(b, branch, 1, (Types){0}));
  build_effect(b, "torch.prim.If.yield", expand(b, e, rest));
  b->cursor = outside;
  return results_of(b, branch);
}

// Each variable must be a plain int or bool of the IR.
static bool can_expand(MlirOperation op, const Choices *choices) {
  for (int i = 0; i < choices->variables.count; i++) {
    Variable v = choices->variables.at[i];
    if ((v.element >= 0 && !list_constructor(operand(op, v.position)).ptr) ||
        torch_kind(type_of(variable_value(op, v))) != (v.is_flag ? TORCH_BOOL : TORCH_INT))
      return false;
  }
  return true;
}

typedef struct {
  MlirOperation copy;
  Conversion conversion;
} DryRun;

// An op that does not lower stays as it is.
static void convert_quietly(Builder *b, void *data) {
  DryRun *run = data;
  b->is_quiet = true;
  run->conversion.goal = (Goal){ALL_STAGES, .complete = true, .dry_run = true};
  convert_function(b, &run->conversion, run->copy);
}

void branch_on_runtime_dims(Builder *b, MlirOperation root) {
  Ops functions = functions_in(b, root);
  for (int f = 0; f < functions.count; f++) {
    Ops ops = ops_under(b, functions.at[f]);
    DryRun run = {mlirOperationClone(functions.at[f])};
    Ops twins = ops_under(b, run.copy);
    attempt(b, convert_quietly, &run);
    mlirOperationDestroy(run.copy);
    for (int i = 0; i < ops.count; i++) {
      Expansion e = {ops.at[i], map_get(&run.conversion.choices, twins.at[i].ptr)};
      if (!e.choices || !can_expand(e.op, e.choices))
        continue;
      move_before(b, e.op);
      e.types = types_of(b, results_of(b, e.op));
      replace_op(e.op, expand(b, &e, (Subtree){.end = e.choices->rows.count}));
    }
  }
}
