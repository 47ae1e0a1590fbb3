// Finds the functional twin of each in-place op, and runs torch-reduce-op-variants.
#include "Conversion/TorchToLinalg/Shape/Storage.h"
#include "Conversion/ValueSemantics/ValueSemantics.h"

#include <string.h>

typedef struct {
  const char *ops, *twin;
  const char *written; // for each result of the twin, an argument's name or "-"; by default `self`
} Twin;

static const char running_statistics[] = "- - - running_mean running_var";

// For any other op, the twin of `foo_.bar` is `foo.bar`, and that of `__ifoo__` is `__foo__`.
static const Twin twins[] = {
    {"aten.pow_.Scalar", .twin = "aten.pow.Tensor_Scalar"},
    {"aten.pow_.Tensor", .twin = "aten.pow.Tensor_Tensor"},
    {"aten.float_power_.Scalar", .twin = "aten.float_power.Tensor_Scalar"},
    {"aten.float_power_.Tensor", .twin = "aten.float_power.Tensor_Tensor"},
    {"aten.floor_divide_.Tensor", .twin = "aten.floor_divide"},
    {"aten.ldexp_", .twin = "aten.ldexp.Tensor"},
    {"aten.transpose_", .twin = "aten.transpose.int"},
    {"aten.bernoulli_.float", .twin = "aten.bernoulli.p"},
    {"aten.normal_", .twin = "aten.normal_functional"},
    {"aten._index_put_impl_.hacked_twin", .twin = "aten.index_put.hacked_twin"},
    {"aten.arange.start_out", .twin = "aten.arange.start_step", .written = "out"},
    {"aten.atan2.out", .twin = "aten.atan2", .written = "out"},
    {"aten.rrelu_with_noise_", .twin = "aten.rrelu_with_noise_functional", .written = "self noise"},
    {"aten.rrelu_with_noise", .twin = "aten.rrelu_with_noise_functional", .written = "- noise"},
    {"aten.batch_norm aten.native_batch_norm aten._native_batch_norm_legit",
     .twin = "aten._native_batch_norm_legit_functional", .written = running_statistics},
};

static const char view_changes[] =
    "aten.t_ aten.transpose_ aten.swapaxes_ aten.swapdims_ aten.squeeze_ aten.squeeze_.dim "
    "aten.squeeze_.dims aten.unsqueeze_ aten.as_strided_ aten.resize_";

// Their schemas do not say so, but the norms write to their running statistics in training.
static bool updates_statistics(Builder *b, MlirOperation op) {
  const char *name = torch_op_name(op);
  const Schema *schema = strstr(name, "_norm") ? find_schema(b, name) : NULL;
  if (!schema || strstr(name, "functional") || strstr(name, "backward"))
    return false;
  int mean = argument_position(schema, "running_mean");
  int flag = argument_position(schema, "training|use_input_stats");
  if (mean < 0 || flag < 0)
    return false;
  bool trains = true;
  match_torch_bool(operand(op, flag), &trains);
  MlirValue statistic = operand(op, mean);
  if (op_is(definer(statistic), "torch.derefine"))
    statistic = operand(definer(statistic), 0);
  return trains && is_mutable(statistic);
}

// An op that lowers on values keeps that meaning, unless an operand is mutable.
bool writes_to_operand(Builder *b, MlirOperation op) {
  const char *name = torch_op_name(op);
  if (!name || find_word("aten.detach_ aten.requires_grad_", name) >= 0)
    return false;
  if (!is_mutating(name))
    return updates_statistics(b, op);
  return any_value(operands_of(b, op), is_mutable) || !find_rule(name).family;
}

static Twin twin_of(Builder *b, const char *name) {
  for (int i = 0; i < COUNT(twins); i++)
    if (find_word(twins[i].ops, name) >= 0)
      return twins[i];
  static const char augmented[] = "aten.__i";
  if (strncmp(name, augmented, strlen(augmented)) == 0)
    return (Twin){.twin = format(b, "aten.__%s", name + strlen(augmented))};
  const char *stem = strchr(name, '.') + 1;
  const char *last = stem + strcspn(stem, ".") - 1;
  return (Twin){.twin =
                    *last == '_' ? format(b, "%.*s%s", (int)(last - name), name, last + 1) : ""};
}

Mutation mutation_of(Builder *b, MlirOperation op) {
  if (!writes_to_operand(b, op))
    return (Mutation){0};
  if (changes_list(op))
    fail(b, "a list can be changed only in the block that makes it, and where its "
            "length and the position are known at compile time");
  static const char unknown[] = "this op writes to an operand, and has no functional form";
  const Schema *schema = find_schema(b, torch_op_name(op));
  Twin row = twin_of(b, schema->name);
  Mutation m = {find_schema(b, row.twin),
                .changes_view = find_word(view_changes, schema->name) >= 0};
  if (!m.twin || is_mutating(row.twin) || strcmp(row.twin, "aten.resize_as") == 0 ||
      strncmp(row.twin, "aten.set", strlen("aten.set")) == 0)
    fail(b, unknown);
  for (int i = 0; i < m.twin->arguments.count; i++) {
    const char *name = m.twin->arguments.at[i].name;
    PUSH(b, m.operands, argument_position(schema, strcmp(name, "input") ? name : "input|self"));
    if (m.operands.at[i] < 0 && !m.twin->arguments.at[i].is_optional)
      fail(b, unknown);
  }
  for (int i = 0; i < m.twin->results.count; i++)
    PUSH(b, m.targets, -1);
  for (int i = 0; i < schema->arguments.count; i++) {
    int position = find_word(row.written ? row.written : "self", schema->arguments.at[i].name);
    if (position >= 0)
      m.targets.at[position] = i;
  }
  return m;
}

// The twin may promote or broadcast. `aten.copy` brings its result back to the target's dtype, and
// refuses what eager would. Eager would resize an `out` of another shape, which this refuses too.
static MlirValue fit_to(Builder *b, MlirValue target, MlirValue value) {
  MlirValue blocks = build_torch_bool(b, false);
  return build_value_with(b, "torch.aten.copy", type_of(target), VALUES(target, value, blocks),
                          ATTRS({IN_PLACE_ATTR, unit_attr(b)}, {SAME_SHAPE_ATTR, unit_attr(b)}));
}

// A twin may want a tensor where the op takes an optional one.
static MlirValue as_argument(Builder *b, MlirValue value, Parameter wanted) {
  if (wanted.is_optional || torch_kind(type_of(value)) != TORCH_OPTIONAL)
    return value;
  return build_torch_cast(b, value, contained_types(type_of(value)).at[0]);
}

Values build_twin(Builder *b, MlirOperation op, Mutation m, Values operands) {
  Values arguments = {0};
  for (int i = 0; i < m.operands.count; i++) {
    if (m.operands.at[i] < 0) { // the options of a new tensor, which `out` stands in for
      bool is_dtype = strcmp(m.twin->arguments.at[i].name, "dtype") == 0;
      PUSH(b, arguments,
           is_dtype ? build_int_op(b, "prim.dtype", VALUES(operands.at[m.targets.at[0]]))
                    : build_torch_none(b));
      continue;
    }
    MlirValue *given = &operands.at[m.operands.at[i]];
    *given = as_argument(b, *given, m.twin->arguments.at[i]);
    PUSH(b, arguments, *given);
  }
  bool is_copy = strcmp(m.twin->name, "aten.copy") == 0;
  Types types = {0};
  for (int i = 0; i < m.targets.count; i++)
    if (is_copy)
      PUSH(b, types, type_of(operands.at[0]));
    else if (i < result_count(op) && (m.targets.at[i] < 0 || m.changes_view))
      PUSH(b, types, with_value_semantics(b, type_of(result(op, i))));
    else
      PUSH(b, types, torch_type(b->context, TORCH_VTENSOR));
  const char *name = format(b, "torch.%s", m.twin->name);
  Values values = results_of(b, build_op(b, (OpSpec){name, arguments, types}));
  for (int i = 0; i < values.count && !is_copy && !m.changes_view; i++)
    if (m.targets.at[i] >= 0)
      values.at[i] = fit_to(b, operands.at[m.targets.at[i]], values.at[i]);
  return values;
}

//===- torch-reduce-op-variants --------------------------------------------------------------===//

// A value with what the tensors in `value` hold now. It gives up on a list that is not spelled out.
static MlirValue snapshot(Builder *b, MlirValue value) {
  if (!is_mutable(value))
    return value;
  MlirType type = with_value_semantics(b, type_of(value));
  if (is_torch_tensor(type))
    return build_value(b, "torch.copy.to_vtensor", type, VALUES(value));
  MlirOperation source = definer(value);
  if (!is_listed(source, "torch.prim.ListConstruct torch.derefine") || is_changed_list(value))
    give_up(b);
  Values parts = operands_of(b, source);
  for (int i = 0; i < parts.count; i++)
    parts.at[i] = snapshot(b, parts.at[i]);
  return result(build_like(b, source, parts, TYPES(type)), 0);
}

static MlirValue to_declared(Builder *b, MlirValue value, MlirType declared) {
  value = build_torch_cast(b, value, with_value_semantics(b, declared));
  bool stays = torch_kind(declared) != TORCH_TENSOR;
  return stays ? value : build_value(b, "torch.copy.to_tensor", declared, VALUES(value));
}

static bool is_mutable_container(MlirValue value) {
  return is_mutable(value) && !is_torch_tensor(type_of(value));
}

// Views keep their mutable types, and so does whatever else may give an alias.
static bool is_reducible(Builder *b, MlirOperation op) {
  const char *name = torch_op_name(op);
  if (any_value(results_of(b, op), is_mutable_container))
    return false;
  if (op_is(op, "torch.tensor.literal"))
    return true;
  const Schema *schema = find_schema(b, name);
  bool is_generic = schema && schema->results.count && schema->results.at[0].kind == TORCH_ANY;
  bool is_identity = is_mutating(name) && !writes_to_operand(b, op);
  return schema && !is_generic && !is_identity && !may_give_alias(name) &&
         (any_value(operands_of(b, op), is_mutable) || any_value(results_of(b, op), is_mutable));
}

static void reduce_op(Builder *b, void *data) {
  MlirOperation op = *(MlirOperation *)data;
  b->is_quiet = true;
  move_before(b, op);
  Mutation m = mutation_of(b, op);
  for (int i = 0; i < m.targets.count; i++)
    if (m.changes_view || (m.targets.at[i] >= 0 &&
                           torch_kind(type_of(operand(op, (int)m.targets.at[i]))) != TORCH_TENSOR))
      return;
  Values operands = operands_of(b, op);
  for (int i = 0; i < operands.count; i++)
    operands.at[i] = snapshot(b, operands.at[i]);
  Values values = m.twin ? build_twin(b, op, m, operands) : build_on_values(b, op, operands);
  Values replacements = {0};
  for (int i = 0; i < values.count; i++) {
    MlirValue target =
        m.twin && m.targets.at[i] >= 0 ? operand(op, (int)m.targets.at[i]) : (MlirValue){0};
    if (target.ptr)
      build_effect(b, "torch.overwrite.tensor.contents", VALUES(values.at[i], target));
    if (i >= result_count(op))
      continue;
    MlirType type = type_of(result(op, i));
    PUSH(b, replacements,
         target.ptr ? build_torch_cast(b, target, type) : to_declared(b, values.at[i], type));
  }
  replace_op(op, replacements);
}

Values build_on_values(Builder *b, MlirOperation op, Values operands) {
  Types types = types_of(b, results_of(b, op));
  for (int i = 0; i < types.count; i++)
    types.at[i] = with_value_semantics(b, types.at[i]);
  if (!op_is(op, "torch.tensor.literal"))
    return results_of(b, build_like(b, op, operands, types));
  Attrs value = ATTRS({"value", get_attr(op, "value")});
  return results_of(
      b, build_op(b, (OpSpec){"torch.vtensor.literal", .results = types, .attrs = value}));
}

void reduce_op_variants(Builder *b, MlirOperation root) {
  Ops ops = ops_under(b, root);
  for (int i = 0; i < ops.count; i++)
    if (is_reducible(b, ops.at[i]))
      attempt(b, reduce_op, &ops.at[i]);
}
