// Lists the dialect's ops with their syntax, and says what effects each has.
#include "Dialect/Torch/Ops.h"
#include "Support/Inspect.h"

#include <string.h>

static const char default_syntax[] = " $operands$attrs : $signature";
static const char cast_syntax[] = " $operand$attrs : $types to $results";
static const char copy_syntax[] = " $operand$attrs : $results$twin";
static const char literal_syntax[] = "($attr<value>)$attrs : $results";
static const char yield_syntax[] = "$attrs$yielded< >";
static const char refused_syntax[] = "$refused<" OBJECT_GRAPH_REFUSAL ">";

// clang-format off
static const StructuralOp structural_ops[] = {
  {{"torch.constant.int", .syntax = " $int<value>$attrs$result<!torch.int>",
    .attributes = {"value"}, .traits = TRAIT_CONSTANT},
   .results = "int", .verify = verify_constant},
  {{"torch.constant.float", .syntax = " $float<value>$attrs$result<!torch.float>",
    .attributes = {"value"}, .traits = TRAIT_CONSTANT},
   .results = "float", .verify = verify_constant},
  {{"torch.constant.bool", .syntax = " $bool<value>$attrs$result<!torch.bool>",
    .attributes = {"value"}, .traits = TRAIT_CONSTANT},
   .results = "bool", .verify = verify_constant},
  {{"torch.constant.number", .attributes = {"value"}, .traits = TRAIT_CONSTANT},
   .results = "Scalar", .verify = verify_constant},
  {{"torch.constant.str", .syntax = " $string<value>$attrs$result<!torch.str>",
    .attributes = {"value"}, .traits = TRAIT_CONSTANT},
   .results = "str", .verify = verify_constant},
  {{"torch.constant.device", .syntax = " $string<value>$attrs$result<!torch.Device>",
    .attributes = {"value"}, .traits = TRAIT_CONSTANT},
   .results = "Device", .verify = verify_constant},
  {{"torch.constant.none", .syntax = "$attrs$result<!torch.none>", .traits = TRAIT_CONSTANT},
   .results = "NoneType"},
  {{"torch.vtensor.literal", .syntax = literal_syntax, .attributes = {"value"},
    .traits = TRAIT_CONSTANT},
   .results = "Tensor", .verify = verify_literal},
  {{"torch.tensor.literal", .syntax = literal_syntax, .attributes = {"value"}},
   .results = "Tensor", .verify = verify_literal},

  {{"torch.prim.ListConstruct", .syntax = " $operands$attrs : $function"},
   .arguments = "...", .results = "t[]", .verify = verify_construct},
  {{"torch.prim.ListUnpack", .syntax = default_syntax},
   .arguments = "t[] list", .results = "...", .verify = verify_unpack},
  {{"torch.prim.TupleConstruct", .syntax = default_syntax},
   .arguments = "...", .results = "Any", .verify = verify_construct},
  {{"torch.prim.TupleUnpack", .syntax = default_syntax},
   .arguments = "Any tuple", .results = "...", .verify = verify_unpack},

  {{"torch.prim.If", .syntax = " $operand<!torch.bool> -> ($results) $region else $region$attrs",
    .traits = TRAIT_CONTROL_FLOW | TRAIT_SIMPLIFIES},
   .arguments = "bool condition", .results = "...", .verify = verify_if, .regions = 2},
  {{"torch.prim.If.yield", .syntax = yield_syntax, .traits = TRAIT_TERMINATOR},
   .arguments = "...", .verify = verify_terminator},
  {{"torch.prim.Loop", .syntax = " $operand, $operand, init($operands) $region$attrs : $function",
    .traits = TRAIT_CONTROL_FLOW | TRAIT_SIMPLIFIES},
   .arguments = "int max_trip_count, bool condition, ...", .results = "...",
   .verify = verify_loop, .regions = 1},
  {{"torch.prim.Loop.condition", .syntax = " $operand<!torch.bool>, iter($yielded)$attrs",
    .traits = TRAIT_TERMINATOR},
   .arguments = "bool condition, ...", .verify = verify_terminator},

  {{"torch.shape.calculate", .syntax = " $region shapes $region$attrs : $results",
    .traits = TRAIT_CONTROL_FLOW},
   .results = "...", .verify = verify_calculation, .regions = 2},
  {{"torch.shape.calculate.yield", .syntax = yield_syntax, .traits = TRAIT_TERMINATOR},
   .arguments = "...", .verify = verify_terminator},
  {{"torch.shape.calculate.yield.shapes", .syntax = yield_syntax, .traits = TRAIT_TERMINATOR},
   .arguments = "...", .verify = verify_terminator},
  {{"torch.dtype.calculate", .syntax = " $region dtypes $region$attrs : $results",
    .traits = TRAIT_CONTROL_FLOW},
   .results = "...", .verify = verify_calculation, .regions = 2},
  {{"torch.dtype.calculate.yield", .syntax = yield_syntax, .traits = TRAIT_TERMINATOR},
   .arguments = "...", .verify = verify_terminator},
  {{"torch.dtype.calculate.yield.dtypes", .syntax = yield_syntax, .traits = TRAIT_TERMINATOR},
   .arguments = "...", .verify = verify_terminator},

  {{"torch.operator", .syntax = " $string<name>($operands)$attrs : $function$regions",
    .attributes = {"name"}},
   .arguments = "...", .results = "...", .verify = verify_text, .regions = -1,
   .effects = EFFECT_READ | EFFECT_WRITE},
  {{"torch.operator_terminator", .syntax = yield_syntax, .traits = TRAIT_TERMINATOR},
   .arguments = "...", .verify = verify_terminator},

  {{"torch.derefine", .syntax = cast_syntax},
   .arguments = "Any operand", .results = "Any", .verify = verify_widening},
  {{"torch.tensor_static_info_cast", .syntax = cast_syntax},
   .arguments = "Tensor operand", .results = "Tensor", .verify = verify_widening},
  {{"torch.prim.unchecked_cast", .syntax = default_syntax},
   .arguments = "Any operand", .results = "Any", .verify = verify_narrowing},
  {{"torch.copy.to_tensor", .syntax = copy_syntax},
   .arguments = "Tensor operand", .results = "Tensor", .verify = verify_copy},
  {{"torch.copy.to_vtensor", .syntax = copy_syntax},
   .arguments = "Tensor operand", .results = "Tensor", .verify = verify_copy},
  {{"torch.overwrite.tensor.contents", .syntax = " $operand overwrites $operand$attrs : $types"},
   .arguments = "Tensor value, Tensor overwritten", .verify = verify_overwrite,
   .effects = EFFECT_WRITE},

  {{"torch.hop_flex_attention", .syntax = default_syntax},
   .arguments = "Tensor query, Tensor key, Tensor value, float? scale, bool return_lse, "
                "bool return_max_scores",
   .results = "Tensor, Tensor?, Tensor?", .verify = verify_flex_attention},
  {{"torch.promote_dtypes", .syntax = " $operands$attrs : $function"},
   .arguments = "int?[] ranks, int[] dtypes", .results = "int"},

  {{"torch.class_type", .syntax = refused_syntax}, .verify = verify_object_graph, .regions = -1},
  {{"torch.nn_module", .syntax = refused_syntax}, .verify = verify_object_graph, .regions = -1},
  {{"torch.global_slot", .syntax = refused_syntax}, .verify = verify_object_graph, .regions = -1},
  {{"torch.global_slot.module_initializer", .syntax = refused_syntax},
   .verify = verify_object_graph, .regions = -1},

  {{"torch.runtime.assert", .syntax = " $operand<!torch.bool>, $string<message>$attrs",
    .attributes = {"message"}, .traits = TRAIT_SIMPLIFIES},
   .arguments = "bool condition", .verify = verify_text, .effects = EFFECT_WRITE},
  {{"torch.symbolic_int",
    .syntax = " $string<symbol_name> {min_val = $int<min_val>, max_val = $int<max_val>}"
              "$attrs : $results",
    .attributes = {"max_val", "min_val", "symbol_name"}},
   .results = "int", .verify = verify_symbolic_int},
  {{"torch.bind_symbolic_shape",
    .syntax = " $operand, [$operands<!torch.int>], $map<shape_expressions>$attrs : $types",
    .attributes = {"shape_expressions"}},
   .arguments = "Tensor operand, ...", .verify = verify_symbolic_shape, .effects = EFFECT_WRITE},

  {{"torch_c.to_builtin_tensor", .syntax = default_syntax},
   .arguments = "Tensor operand", .results = "Builtin", .verify = verify_builtin_cast},
  {{"torch_c.from_builtin_tensor", .syntax = default_syntax},
   .arguments = "Builtin operand", .results = "Tensor", .verify = verify_builtin_cast},
  {{"torch_c.get_next_seed", .syntax = "$attrs : () -> $results"},
   .results = "Builtin", .verify = verify_seed, .effects = EFFECT_READ | EFFECT_WRITE},
  {{"torch_c.to_i1", .syntax = " $operand<!torch.bool>$attrs$result<i1>"},
   .arguments = "bool operand", .results = "Builtin", .verify = verify_builtin_cast},
  {{"torch_c.from_i1", .syntax = " $operand<i1>$attrs$result<!torch.bool>"},
   .arguments = "Builtin operand", .results = "bool", .verify = verify_builtin_cast},
  {{"torch_c.to_i64", .syntax = " $operand<!torch.int>$attrs$result<i64>"},
   .arguments = "int operand", .results = "Builtin", .verify = verify_builtin_cast},
  {{"torch_c.from_i64", .syntax = " $operand<i64>$attrs$result<!torch.int>"},
   .arguments = "Builtin operand", .results = "int", .verify = verify_builtin_cast},
  {{"torch_c.generator_to_i64", .syntax = " $operand<!torch.Generator>$attrs$result<i64>"},
   .arguments = "Generator operand", .results = "Builtin", .verify = verify_builtin_cast},
  {{"torch_c.i64_to_generator", .syntax = " $operand<i64>$attrs$result<!torch.Generator>"},
   .arguments = "Builtin operand", .results = "Generator", .verify = verify_builtin_cast},
  {{"torch_c.to_f64", .syntax = " $operand<!torch.float>$attrs$result<f64>"},
   .arguments = "float operand", .results = "Builtin", .verify = verify_builtin_cast},
  {{"torch_c.from_f64", .syntax = " $operand<f64>$attrs$result<!torch.float>"},
   .arguments = "Builtin operand", .results = "float", .verify = verify_builtin_cast},
};
// clang-format on

const StructuralOp *find_structural_op(const char *full_name) {
  for (int i = 0; i < COUNT(structural_ops); i++)
    if (strcmp(structural_ops[i].info.name, full_name) == 0)
      return &structural_ops[i];
  return NULL;
}

bool describe_torch_op(int index, OpInfo *info) {
  if (index < COUNT(structural_ops)) {
    *info = structural_ops[index].info;
    return true;
  }
  const SchemaRow *row = schema_row_at(index - COUNT(structural_ops));
  if (row)
    *info = (OpInfo){row->name, default_syntax};
  return row != NULL;
}

const char *torch_op_name(MlirOperation op) {
  static const char prefix[] = "torch.";
  if (!op_in_dialect(op, "torch"))
    return NULL;
  const char *name = op_name(op);
  MlirAttribute spelled = op_is(op, "torch.operator") ? get_attr(op, "name") : (MlirAttribute){0};
  // An operator cannot pose as a structural op, whose attributes and regions it would lack.
  if (spelled.ptr && strncmp(attr_string(spelled), prefix, strlen(prefix)) == 0 &&
      !find_structural_op(attr_string(spelled)))
    name = attr_string(spelled);
  return name + strlen(prefix);
}

bool torch_op_is(MlirOperation op, const char *name) {
  const char *actual = torch_op_name(op);
  return actual && strcmp(actual, name) == 0;
}

static bool holds_reference(MlirValue value) {
  MlirType type = type_of(value);
  return holds_kind(type, TORCH_TENSOR) || holds_kind(type, TORCH_ANY) || is_changed_list(value);
}

typedef struct {
  MlirOperation op;
  bool draws;
} Randomness;

// Dropout and attention are random only in training, which their operands may rule out.
static void find_randomness(Builder *b, void *data) {
  Randomness *found = data;
  const Schema *schema = find_schema(b, torch_op_name(found->op));
  for (int i = 0; i < schema->arguments.count && i < operand_count(found->op); i++) {
    const char *name = schema->arguments.at[i].name;
    bool training = true;
    double probability = 1;
    if (strcmp(name, "train") == 0 || strcmp(name, "training") == 0)
      match_torch_bool(operand(found->op, i), &training);
    if (strcmp(name, "dropout_p") == 0)
      match_torch_float(operand(found->op, i), &probability);
    found->draws &= training && probability != 0;
  }
}

static unsigned schema_effects(MlirOperation op, const SchemaRow *row) {
  Randomness randomness = {op, (row->flags & RANDOM) != 0};
  if (randomness.draws)
    with_builder(op, find_randomness, &randomness);
  // An op with no results, such as an assertion, is there for its effect.
  bool writes = randomness.draws || (row->flags & MUTATING) || result_count(op) == 0;
  return writes ? EFFECT_READ | EFFECT_WRITE : 0;
}

unsigned torch_op_effects(MlirOperation op) {
  const char *name = torch_op_name(op);
  const SchemaRow *row = name ? find_schema_row(name) : NULL;
  unsigned effects = row ? schema_effects(op, row) : find_structural_op(op_name(op))->effects;
  for (int i = 0; i < operand_count(op); i++)
    if (holds_reference(operand(op, i)))
      effects |= EFFECT_READ;
  for (int i = 0; i < result_count(op); i++)
    if (holds_reference(result(op, i)))
      effects |= EFFECT_ALLOCATE;
  return effects;
}
