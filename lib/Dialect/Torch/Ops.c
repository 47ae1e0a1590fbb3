// Lists the dialect's ops with their syntax, and says what effects each has.
#include "Dialect/Torch/Ops.h"
#include "Support/Inspect.h"

#include <string.h>

static const char default_syntax[] = " $operands$attrs : $signature";
static const char cast_syntax[] = " $operand$attrs : $types to $results";
static const char copy_syntax[] = " $operand$attrs : $results$twin";
static const char literal_syntax[] = "($attr<value>)$attrs : $results";
static const char yield_syntax[] = "$attrs$yielded< >";

// clang-format off
static const StructuralOp structural_ops[] = {
  {{"torch.constant.int", " $int<value>$attrs$result<!torch.int>", {"value"}, TRAIT_CONSTANT},
   "", "int", verify_constant},
  {{"torch.constant.float", " $float<value>$attrs$result<!torch.float>", {"value"}, TRAIT_CONSTANT},
   "", "float", verify_constant},
  {{"torch.constant.bool", " $attr<value>$attrs$result<!torch.bool>", {"value"}, TRAIT_CONSTANT},
   "", "bool", verify_constant},
  {{"torch.constant.number", NULL, {"value"}, TRAIT_CONSTANT},
   "", "Scalar", verify_constant},
  {{"torch.constant.str", " $string<value>$attrs$result<!torch.str>", {"value"}, TRAIT_CONSTANT},
   "", "str", verify_constant},
  {{"torch.constant.device", " $string<value>$attrs$result<!torch.Device>", {"value"},
    TRAIT_CONSTANT},
   "", "Device", verify_constant},
  {{"torch.constant.none", "$attrs$result<!torch.none>", .traits = TRAIT_CONSTANT},
   "", "NoneType"},
  {{"torch.vtensor.literal", literal_syntax, {"value"}, TRAIT_CONSTANT},
   "", "Tensor", verify_literal},
  {{"torch.tensor.literal", literal_syntax, {"value"}},
   "", "Tensor", verify_literal},

  {{"torch.prim.ListConstruct", " $operands$attrs : $function"},
   "...", "t[]", verify_list_construct},
  {{"torch.prim.ListUnpack", default_syntax},
   "t[] list", "...", verify_list_unpack},
  {{"torch.prim.TupleConstruct", default_syntax},
   "...", "Any", verify_tuple_construct},
  {{"torch.prim.TupleUnpack", default_syntax},
   "Any tuple", "...", verify_tuple_unpack},

  {{"torch.prim.If", " $operand<!torch.bool> -> ($results) $region else $region$attrs",
    .traits = TRAIT_CONTROL_FLOW | TRAIT_SIMPLIFIES},
   "bool condition", "...", verify_if, .regions = 2},
  {{"torch.prim.If.yield", yield_syntax, .traits = TRAIT_TERMINATOR},
   "...", "", verify_terminator},
  {{"torch.prim.Loop", " $operand, $operand, init($operands) $region$attrs : $function",
    .traits = TRAIT_CONTROL_FLOW | TRAIT_SIMPLIFIES},
   "int max_trip_count, bool condition, ...", "...", verify_loop, .regions = 1},
  {{"torch.prim.Loop.condition", " $operand<!torch.bool>, iter($yielded)$attrs",
    .traits = TRAIT_TERMINATOR},
   "bool condition, ...", "", verify_terminator},

  {{"torch.operator", " $string<name>($operands)$attrs : $function$regions", {"name"}},
   "...", "...", verify_operator, .regions = -1, .effects = EFFECT_READ | EFFECT_WRITE},
  {{"torch.operator_terminator", yield_syntax, .traits = TRAIT_TERMINATOR},
   "...", "", verify_terminator},

  {{"torch.derefine", cast_syntax},
   "Any operand", "Any", verify_widening},
  {{"torch.tensor_static_info_cast", cast_syntax},
   "Tensor operand", "Tensor", verify_widening},
  {{"torch.prim.unchecked_cast", default_syntax},
   "Any operand", "Any", verify_narrowing},
  {{"torch.copy.to_tensor", copy_syntax},
   "Tensor operand", "Tensor", verify_copy},
  {{"torch.copy.to_vtensor", copy_syntax},
   "Tensor operand", "Tensor", verify_copy},
  {{"torch.overwrite.tensor.contents", " $operand overwrites $operand$attrs : $types"},
   "Tensor value, Tensor overwritten", "", verify_overwrite, .effects = EFFECT_WRITE},

  {{"torch.runtime.assert", " $operand<!torch.bool>, $string<message>$attrs", {"message"},
    TRAIT_SIMPLIFIES},
   "bool condition", "", verify_assert, .effects = EFFECT_WRITE},
  {{"torch.symbolic_int",
    " $string<symbol_name> {min_val = $int<min_val>, max_val = $int<max_val>}$attrs : $results",
    {"max_val", "min_val", "symbol_name"}},
   "", "int", verify_symbolic_int},
  {{"torch.bind_symbolic_shape",
    " $operand, [$operands<!torch.int>], $map<shape_expressions>$attrs : $types",
    {"shape_expressions"}},
   "Tensor operand, ...", "", verify_symbolic_shape, .effects = EFFECT_WRITE},

  {{"torch_c.to_builtin_tensor", default_syntax},
   "Tensor operand", "Builtin", verify_builtin_cast},
  {{"torch_c.from_builtin_tensor", default_syntax},
   "Builtin operand", "Tensor", verify_builtin_cast},
  {{"torch_c.to_i1", " $operand<!torch.bool>$attrs$result<i1>"},
   "bool operand", "Builtin", verify_builtin_cast},
  {{"torch_c.from_i1", " $operand<i1>$attrs$result<!torch.bool>"},
   "Builtin operand", "bool", verify_builtin_cast},
  {{"torch_c.to_i64", " $operand<!torch.int>$attrs$result<i64>"},
   "int operand", "Builtin", verify_builtin_cast},
  {{"torch_c.from_i64", " $operand<i64>$attrs$result<!torch.int>"},
   "Builtin operand", "int", verify_builtin_cast},
  {{"torch_c.to_f64", " $operand<!torch.float>$attrs$result<f64>"},
   "float operand", "Builtin", verify_builtin_cast},
  {{"torch_c.from_f64", " $operand<f64>$attrs$result<!torch.float>"},
   "Builtin operand", "float", verify_builtin_cast},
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

static bool holds_reference(MlirType type) {
  Types inner = contained_types(type);
  for (int i = 0; i < inner.count; i++)
    if (holds_reference(inner.at[i]))
      return true;
  return torch_kind(type) == TORCH_TENSOR || torch_kind(type) == TORCH_ANY;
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
    if (holds_reference(type_of(operand(op, i))))
      effects |= EFFECT_READ;
  for (int i = 0; i < result_count(op); i++)
    if (holds_reference(type_of(result(op, i))))
      effects |= EFFECT_ALLOCATE;
  return effects;
}
