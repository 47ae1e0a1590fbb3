// torch-restructure-non-constant-axes: a lowering needs its dims, flags and modes as constants. An
// op that gets one at run time becomes a branch for each value that it can have.
#include "Conversion/TorchToTorch/Build.h"
#include "Conversion/TorchToTorch/Passes.h"

#include <string.h>

enum { MAX_BRANCHES = 64 }; // of one op

// An operand, or an element of one, that is not a constant.
typedef struct {
  int position, element; // the element is -1 for the operand itself
  MlirValue value;
  int choices;
  bool is_mode; // so it does not count from the end, as a dim may
} Variable;

typedef LIST(Variable) Variables;

static bool is_constant(MlirValue value) {
  MlirOperation op = definer(value);
  return op.ptr && strncmp(op_name(op), "torch.constant.", strlen("torch.constant.")) == 0;
}

static bool is_variable(MlirValue value) {
  TorchKind kind = torch_kind(type_of(value));
  return (kind == TORCH_INT || kind == TORCH_BOOL) && !is_constant(value);
}

static bool has_variable(MlirValue value) {
  MlirOperation list = definer(value);
  for (int i = 0; op_is(list, "torch.prim.ListConstruct") && i < operand_count(list); i++)
    if (is_variable(operand(list, i)))
      return true;
  return is_variable(value);
}

static int dim_count(MlirOperation op) {
  MlirValue self = operand(op, 0);
  if (op_is(definer(self), "torch.prim.ListConstruct") && operand_count(definer(self)))
    self = operand(definer(self), 0);
  TensorInfo info = tensor_info(type_of(self));
  int rank = info.sizes.count + is_listed(op, "torch.aten.unsqueeze torch.aten.stack");
  return !info.ranked ? 0 : rank ? rank : 1;
}

// How many values it has, if the parameter is a mode that leaves the result's rank as it is.
static int mode_count(MlirOperation op, Parameter parameter) {
  if (parameter.kind != TORCH_INT ||
      find_word("padding_mode interpolation_mode", parameter.name) < 0)
    return 0;
  bool lacks_bicubic = dim_count(op) != 4 && strcmp(parameter.name, "interpolation_mode") == 0;
  return lacks_bicubic ? 2 : 3;
}

// Empty if there are too many to branch on.
static Variables find_variables(Builder *b, MlirOperation op, const Schema *schema) {
  Variables found = {0};
  for (int i = 0; i < operand_count(op); i++) {
    Parameter parameter = schema->arguments.at[i];
    MlirValue value = operand(op, i);
    bool is_dim = find_word("dim dims dim0 dim1 dim2 dimension", parameter.name) >= 0 &&
                  !(torch_op_is(op, "aten.tile") || parameter.kind != TORCH_INT);
    if (parameter.kind == TORCH_BOOL && is_variable(value))
      PUSH(b, found, (Variable){i, -1, value, 2});
    else if (mode_count(op, parameter) && is_variable(value))
      PUSH(b, found, (Variable){i, -1, value, mode_count(op, parameter), .is_mode = true});
    else if (is_dim && is_variable(value))
      PUSH(b, found, (Variable){i, -1, value, dim_count(op)});
    for (int e = 0; is_dim && op_is(definer(value), "torch.prim.ListConstruct") &&
                    e < operand_count(definer(value));
         e++)
      if (is_variable(operand(definer(value), e)))
        PUSH(b, found, (Variable){i, e, operand(definer(value), e), dim_count(op)});
  }
  int branches = 1;
  for (int i = 0; i < found.count && branches <= MAX_BRANCHES; i++)
    branches *= found.at[i].choices;
  return branches > 0 && branches <= MAX_BRANCHES ? found : (Variables){0};
}

typedef struct {
  MlirOperation op;
  Variables variables;
  Types types; // of the branches' results
  int *chosen; // a value for each variable so far
} Expansion;

static bool is_flag(Variable variable) { return torch_kind(type_of(variable.value)) == TORCH_BOOL; }

static Values build_leaf(Builder *b, const Expansion *e) {
  Values operands = operands_of(b, e->op);
  for (int i = 0; i < e->variables.count; i++) {
    Variable v = e->variables.at[i];
    MlirValue value =
        is_flag(v) ? build_torch_bool(b, e->chosen[i]) : build_torch_int(b, e->chosen[i]);
    if (v.element >= 0) {
      Values elements = operands_of(b, definer(operands.at[v.position]));
      elements.at[v.element] = value;
      value = build_torch_list(b, type_of(value), elements);
    }
    operands.at[v.position] = value;
  }
  return results_of(b, build_like(b, e->op, operands, e->types));
}

// The values that variable `index` can have. No list names a dim twice.
static Ints open_choices(Builder *b, const Expansion *e, int index) {
  Variable v = e->variables.at[index];
  Ints choices = {0};
  for (int choice = 0; choice < v.choices; choice++) {
    bool is_taken = false;
    for (int i = 0; i < index; i++)
      is_taken |= e->variables.at[i].position == v.position && e->chosen[i] == choice;
    MlirOperation list = definer(operand(e->op, v.position));
    for (int i = 0; v.element >= 0 && i < operand_count(list); i++) {
      int64_t dim = 0;
      is_taken |=
          match_torch_int(operand(list, i), &dim) && (dim == choice || dim == choice - v.choices);
    }
    if (!is_taken)
      PUSH(b, choices, choice);
  }
  if (!choices.count)
    fail(b, "it names more dims than the tensor has");
  return choices;
}

static MlirValue build_test(Builder *b, Variable v, int64_t choice) {
  if (is_flag(v))
    return choice ? v.value : build_bool_op(b, "aten.__not__", VALUES(v.value));
  MlirValue front = build_torch_int(b, choice);
  front = build_bool_op(b, "aten.eq.int", VALUES(v.value, front));
  if (v.is_mode)
    return front;
  MlirValue back = build_torch_int(b, choice - v.choices);
  back = build_bool_op(b, "aten.eq.int", VALUES(v.value, back));
  return build_bool_op(b, "aten.__or__.bool", VALUES(front, back));
}

static Values expand(Builder *b, Expansion *e, int index);

static Values expand_choices(Builder *b, Expansion *e, int index, Ints choices) {
  MlirValue holds = build_test(b, e->variables.at[index], choices.at[0]);
  e->chosen[index] = (int)choices.at[0];
  if (choices.count == 1) {
    build_torch_assert(b, holds,
                       e->variables.at[index].is_mode
                           ? "there is no such mode"
                           : "each dim must be in range, and be named once");
    return expand(b, e, index + 1);
  }
  MlirOperation branch =
      build_op(b, (OpSpec){"torch.prim.If", VALUES(holds), e->types, .regions = 2});
  Cursor outside = move_to_end(b, add_block(b, branch, 0, (Types){0}));
  build_effect(b, "torch.prim.If.yield", expand(b, e, index + 1));
  move_to_end(b, add_block(b, branch, 1, (Types){0}));
  build_effect(b, "torch.prim.If.yield",
               expand_choices(b, e, index, (Ints){choices.at + 1, choices.count - 1}));
  b->cursor = outside;
  return results_of(b, branch);
}

static Values expand(Builder *b, Expansion *e, int index) {
  return index == e->variables.count ? build_leaf(b, e)
                                     : expand_choices(b, e, index, open_choices(b, e, index));
}

// Only the branch that runs has to give the declared sizes.
static MlirType without_sizes(Builder *b, MlirType type) {
  if (!is_torch_tensor(type))
    return type;
  TensorInfo info = tensor_info(type);
  info.sizes = COPY(b, info.sizes);
  for (int d = 0; d < info.sizes.count; d++)
    info.sizes.at[d] = DYNAMIC;
  return torch_tensor_type(b->context, TORCH_VTENSOR, info);
}

static bool cannot_cross_branch(MlirValue value) {
  TorchKind kind = torch_kind(type_of(value));
  return kind != TORCH_VTENSOR && kind != TORCH_INT;
}

static void branch_on_op(Builder *b, MlirOperation op) {
  const char *name = torch_op_name(op);
  if (!name || !result_count(op) || !any_value(operands_of(b, op), has_variable) ||
      !holds_kind(type_of(operand(op, 0)), TORCH_VTENSOR) || is_mutating(name) ||
      any_value(results_of(b, op), cannot_cross_branch) ||
      any_value(operands_of(b, op), is_changed_list))
    return;
  const Schema *schema = find_schema(b, name);
  Expansion e = {op, schema ? find_variables(b, op, schema) : (Variables){0}};
  if (!e.variables.count)
    return;
  move_before(b, op);
  b->subject = name;
  e.chosen = NEW(b, int, e.variables.count);
  for (int i = 0; i < result_count(op); i++)
    PUSH(b, e.types, without_sizes(b, type_of(result(op, i))));
  Values values = expand(b, &e, 0);
  for (int i = 0; i < values.count; i++)
    values.at[i] = build_torch_cast(b, values.at[i], type_of(result(op, i)));
  replace_op(op, values);
}

void branch_on_runtime_dims(Builder *b, MlirOperation root) {
  Ops ops = ops_under(b, root);
  for (int i = 0; i < ops.count; i++)
    branch_on_op(b, ops.at[i]);
}
