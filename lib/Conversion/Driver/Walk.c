// Converts a function's ops in order, and reports each one that cannot be converted.
#include "Conversion/Driver/Choices.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/DeadCode.h"

#include <string.h>

typedef struct {
  Conversion *conversion;
  MlirOperation op;
  MlirValue argument;
} WalkStep;

static Rule rule_for(Builder *b, Conversion *c, const char *name) {
  Rule *rule = map_get(&c->rules, name);
  if (!rule) {
    rule = NEW(b, Rule, 1);
    *rule = find_rule(name);
    map_put(b, &c->rules, name, rule);
  }
  return *rule;
}

void run_rule(Builder *b, Args *a, Rule rule) {
  check_limited_dtypes(b, a, rule);
  if (rule.family->drive) {
    rule.family->drive(b, a, rule.row);
    return;
  }
  const Lowering *row = rule.row;
  a->variant = row->variant;
  if (row->lower)
    give(b, a, row->lower(b, a));
  else if (row->general)
    row->general(b, a);
}

Items apply_op(Builder *b, const Args *a, const char *name, Items operands) {
  Args inner = {a->op, find_schema(b, name), .conversion = a->conversion, .operands = operands};
  run_rule(b, &inner, find_rule(name));
  return inner.results;
}

MlirOperation begin_scratch_function(Builder *b, MlirModule scratch, MlirOperation op) {
  static const char *const inherited[] = {"torch.assume_strict_symbolic_shapes", ATTR_PYTORCH};
  move_to_end(b, mlirModuleGetBody(scratch));
  MlirOperation function = build_function(b, "trial", (Types){0}, (Types){0}, true);
  for (; op.ptr; op = mlirOperationGetParentOperation(op))
    for (int i = 0; i < COUNT(inherited); i++)
      if (get_attr(op, inherited[i]).ptr && !get_attr(function, inherited[i]).ptr)
        set_attr(function, inherited[i], get_attr(op, inherited[i]));
  move_to_end(b, body_of(function));
  begin_sizes(b, body_of(function));
  return function;
}

static bool has_sparse_operand(const Conversion *c, MlirOperation op) {
  for (int i = 0; i < operand_count(op); i++) {
    const Item *known = map_get(&c->items, operand(op, i).ptr);
    if (known ? known->kind == ITEM_SPARSE
              : tensor_info(type_of(operand(op, i))).encoding.ptr != NULL)
      return true;
  }
  return false;
}

static bool holds_quantized(Item item) {
  for (int i = 0; item.kind == ITEM_LIST && i < item.items.count; i++)
    if (holds_quantized(item.items.at[i]))
      return true;
  return item.kind == ITEM_TENSOR && is_quantized(item.tensor.dtype);
}

// Only a few ops take a quantised tensor, and only as their first operand or beside that.
static Rule rule_for_quantized(Builder *b, const Args *a, Rule plain) {
  for (int i = 0; a->schema && i < a->schema->arguments.count; i++) {
    if (a->schema->arguments.at[i].kind != TORCH_VTENSOR || !holds_quantized(operand_item(b, a, i)))
      continue;
    Rule rule = find_quantized_rule(a->schema->name);
    if (!rule.family || i > 0)
      fail(b, "it does not take a quantised tensor as `%s`: dequantize that first",
           a->schema->arguments.at[i].name);
    return rule;
  }
  return plain;
}

static bool is_multiply_add(MlirOperation op) {
  if (!op_in_dialect(op, "linalg") || mlirOperationGetNumRegions(op) == 0)
    return false;
  MlirOperation first = mlirBlockGetFirstOperation(body_of(op));
  return op_is(first, "arith.mulf") && op_is(mlirOperationGetNextInBlock(first), "arith.addf");
}

// The contractions that the rule builds get the op's ATTR_TF32.
static void run_rule_in_tf32(Builder *b, Args *a, Rule rule) {
  MlirOperation start = build_op(b, (OpSpec){"ub.poison", .results = TYPES(index_type(b))});
  run_rule_with_choices(b, a, rule);
  for (MlirOperation next = start; next.ptr != a->op.ptr;
       next = mlirOperationGetNextInBlock(next)) {
    Ops ops = ops_under(b, next);
    PUSH(b, ops, next);
    for (int i = 0; i < ops.count; i++)
      if (is_multiply_add(ops.at[i]))
        set_attr(ops.at[i], ATTR_TF32, unit_attr(b));
  }
  mlirOperationDestroy(start);
}

static void apply_rule(Builder *b, Conversion *c, MlirOperation op, Rule rule) {
  Args a = {op, find_schema(b, torch_op_name(op)), .conversion = c};
  Rule sparse = has_sparse_operand(c, op) ? find_sparse_rule(torch_op_name(op)) : (Rule){0};
  if (c->is_from_onnx && a.schema)
    rule = find_onnx_rule(a.schema->name);
  rule = rule_for_quantized(b, &a, sparse.family ? sparse : rule);
  (get_attr(op, ATTR_TF32).ptr ? run_rule_in_tf32 : run_rule_with_choices)(b, &a, rule);
  if (a.results.count != result_count(op))
    fail(b, "it gives %d results, but %d are declared", a.results.count, result_count(op));
  for (int i = 0; i < a.results.count; i++)
    define(b, c, result(op, i), a.results.at[i]);
  PUSH(b, c->replaced, op);
}

static bool is_torch(MlirValue value) { return is_torch_type(type_of(value)); }

static bool touches_torch(Builder *b, MlirOperation op) {
  return torch_op_name(op) || any_value(operands_of(b, op), is_torch) ||
         any_value(results_of(b, op), is_torch);
}

// torch_c.to_builtin_tensor, torch_c.to_i64 and their kin.
static bool is_cast_to_builtin(MlirOperation op) {
  static const char prefix[] = "torch_c.to_";
  return strncmp(op_name(op), prefix, sizeof prefix - 1) == 0 ||
         op_is(op, "torch_c.generator_to_i64");
}

static void remove_cast(Builder *b, Conversion *c, MlirOperation cast) {
  MlirValue source = operand(cast, 0);
  MlirValue value = item_to_builtin(b, item_of(b, c, source), type_of(source));
  if (!same_type(type_of(value), type_of(result(cast, 0))))
    fail(b, "its result must have the type %s", type_text(b, type_of(value)));
  mlirValueReplaceAllUsesOfWith(result(cast, 0), value);
  PUSH(b, c->replaced, cast);
}

static void convert_ops(Builder *b, Conversion *c, Ops ops);

static void convert_nested_ops(Builder *b, Conversion *c, MlirOperation op) {
  for (int region = 0; region < mlirOperationGetNumRegions(op); region++)
    for (MlirBlock block = region_block(op, region); block.ptr;
         block = mlirBlockGetNextInRegion(block))
      convert_ops(b, c, ops_in(b, block));
}

static bool is_wanted(Builder *b, Goal goal, Rule rule, const char *name) {
  if (!rule.family || !(rule.family->stages & goal.stages))
    return false;
  const char *stem = strchr(name, '.') ? strchr(name, '.') + 1 : name;
  return !goal.only || find_word(goal.only, format(b, "%.*s", (int)strcspn(stem, "."), stem)) >= 0;
}

static void convert_op(Builder *b, void *data) {
  Conversion *c = ((WalkStep *)data)->conversion;
  MlirOperation op = ((WalkStep *)data)->op;
  move_before(b, op);
  const char *name = torch_op_name(op);
  b->subject = name ? name : op_name(op);
  Rule rule = name ? rule_for(b, c, name) : (Rule){0};
  bool must_go = c->goal.complete && !c->goal.dry_run;

  if (is_wanted(b, c->goal, rule, name))
    apply_rule(b, c, op, rule);
  else if (is_transparent(op) && c->goal.complete)
    PUSH(b, c->replaced, op);
  else if (is_cast_to_builtin(op) && must_go)
    remove_cast(b, c, op);
  else if (op_is(op, "func.call") && c->goal.signatures)
    convert_call(b, c, op);
  else if (op_is(op, "func.return") && c->goal.signatures)
    convert_return(b, c, op);
  else if (must_go && touches_torch(b, op))
    fail(b, rule.family ? "this op has not been converted" : "this op is not supported");
  else
    convert_nested_ops(b, c, op);
}

static void try_step(Builder *b, void (*step)(Builder *b, void *data), WalkStep data) {
  Conversion *c = data.conversion;
  if (!attempt(b, step, &data) && !c->gave_up)
    c->failed = true;
  c->gave_up = false;
}

static void convert_ops(Builder *b, Conversion *c, Ops ops) {
  for (int i = 0; i < ops.count; i++)
    try_step(b, convert_op, (WalkStep){c, ops.at[i]});
}

Items convert_region(Builder *b, const Args *a, MlirBlock block, Items arguments) {
  Conversion *c = a->conversion;
  Values parameters = arguments_of(b, block);
  Ops ops = ops_in(b, block);
  if (parameters.count != arguments.count || ops.count == 0)
    fail(b, "its region must have %d arguments and a terminator", arguments.count);
  for (int i = 0; i < parameters.count; i++)
    define(b, c, parameters.at[i], arguments.at[i]);

  MlirOperation terminator = ops.at[--ops.count];
  for (int i = 0; i < ops.count; i++) {
    mlirOperationRemoveFromParent(ops.at[i]);
    insert_op(b, ops.at[i]);
  }
  convert_ops(b, c, ops);
  PUSH(b, c->replaced, terminator);
  Items yielded = {0};
  for (int i = 0; i < operand_count(terminator); i++)
    PUSH(b, yielded, item_of(b, c, operand(terminator, i)));
  return yielded;
}

static void argument_step(Builder *b, void *data) {
  convert_argument(b, ((WalkStep *)data)->conversion, ((WalkStep *)data)->argument);
}

static void symbols_step(Builder *b, void *data) {
  bind_symbols(b, ((WalkStep *)data)->conversion, ((WalkStep *)data)->op);
}

static bool needs_conversion(Builder *b, MlirOperation function) {
  Ops ops = ops_under(b, function);
  for (int i = 0; i < ops.count; i++)
    if (touches_torch(b, ops.at[i]))
      return true;
  return any_value(arguments_of(b, body_of(function)), is_torch);
}

void convert_function(Builder *b, Conversion *c, MlirOperation function) {
  if (!needs_conversion(b, function))
    return;
  MlirBlock entry = body_of(function);
  b->loc = mlirOperationGetLocation(function);
  if (mlirBlockGetNextInRegion(entry).ptr)
    fail(b, "a function with torch ops must have one block: use torch.prim.If and torch.prim.Loop");
  Ops ops = ops_in(b, entry);
  Values arguments = arguments_of(b, entry);
  c->is_from_onnx = get_attr(function, "torch.onnx_meta.opset_version").ptr != NULL;
  begin_sizes(b, entry);
  move_to_start(b, entry);
  for (int i = 0; i < arguments.count && c->goal.signatures; i++)
    try_step(b, argument_step, (WalkStep){c, .argument = arguments.at[i]});
  if ((c->goal.stages & (TO_LINALG | TO_ARITH)) && !c->goal.only)
    try_step(b, symbols_step, (WalkStep){c, function});
  convert_ops(b, c, ops);
  if (c->failed || c->goal.dry_run)
    return;

  erase_replaced(c->replaced);
  if (c->goal.signatures)
    finish_signature(b, function, arguments.count);
  declare_seed(b, c, function);
  eliminate_dead_code(b, function, may_have_effect);
  if (c->goal.complete)
    erase_torch_attrs(function);
}

void convert_functions(Builder *b, MlirOperation root, Goal goal) {
  Ops functions = functions_in(b, root);
  bool failed = false;
  for (int i = 0; i < functions.count; i++) {
    Conversion c = {goal};
    convert_function(b, &c, functions.at[i]);
    failed |= c.failed;
  }
  if (failed)
    give_up(b);
  if (goal.signatures && op_is(root, "builtin.module"))
    convert_declarations(b, root);
  if (goal.complete)
    erase_torch_attrs(root);
}
