// The passes that change a function's signature and leave its work as it is.
#include "Conversion/TorchToTorch/Build.h"
#include "Conversion/TorchToTorch/Passes.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

static const char type_bound[] = "torch.type_bound";

static Ops calls_to(Builder *b, Ops calls, MlirOperation function) {
  const char *name = attr_string(get_attr(function, "sym_name"));
  Ops found = {0};
  for (int i = 0; i < calls.count; i++)
    if (strcmp(attr_string(get_attr(calls.at[i], "callee")), name) == 0)
      PUSH(b, found, calls.at[i]);
  return found;
}

static Ops calls_in(Builder *b, MlirOperation module) {
  return only_listed(b, ops_under(b, module), "func.call");
}

static MlirOperation return_of(MlirOperation function) {
  MlirBlock entry = body_of(function);
  MlirOperation last = mlirBlockGetTerminator(entry);
  bool is_only = !mlirBlockGetNextInRegion(entry).ptr && op_is(last, "func.return");
  return is_only ? last : (MlirOperation){0};
}

//===- torch-adjust-calling-conventions ------------------------------------------------------===//

static MlirType bound_of(Builder *b, MlirOperation function, int position) {
  MlirAttribute bound = get_signature_attr(function, "arg_attrs", position, type_bound);
  if (!bound.ptr)
    return (MlirType){0};
  if (!mlirAttributeIsAType(bound) || torch_kind(mlirTypeAttrGetValue(bound)) != TORCH_VTENSOR ||
      !is_torch_tensor(type_of(mlirBlockGetArgument(body_of(function), position))))
    fail(b, "%s must be a !torch.vtensor type, on an argument that is a tensor", type_bound);
  return mlirTypeAttrGetValue(bound);
}

// Copies between a value and a mutable tensor, as needed.
static MlirValue convert_tensor(Builder *b, MlirValue value, MlirType type) {
  if (torch_kind(type_of(value)) == TORCH_TENSOR)
    value = build_value(b, "torch.copy.to_vtensor", with_value_semantics(b, type_of(value)),
                        VALUES(value));
  value = build_torch_cast(b, value, with_value_semantics(b, type));
  bool stays = torch_kind(type) == TORCH_VTENSOR;
  return stays ? value : build_value(b, "torch.copy.to_tensor", type, VALUES(value));
}

static MlirAttribute without_bound(Builder *b, MlirAttribute dictionary) {
  Attrs kept = {0};
  for (intptr_t i = 0; i < mlirDictionaryAttrGetNumElements(dictionary); i++) {
    MlirNamedAttribute entry = mlirDictionaryAttrGetElement(dictionary, i);
    if (strcmp(mlirIdentifierStr(entry.name).data, type_bound) != 0)
      PUSH(b, kept, (Attr){mlirIdentifierStr(entry.name).data, entry.attribute});
  }
  return dictionary_attr(b, kept);
}

static bool is_none(MlirValue value) { return torch_kind(type_of(value)) == TORCH_NONE; }

static bool is_nested(MlirValue value) {
  return is_none(value) || torch_kind(type_of(value)) == TORCH_TUPLE;
}

// The new arguments are added after the old ones, which then go.
static void adjust_arguments(Builder *b, MlirOperation function) {
  MlirBlock entry = body_of(function);
  Values old = arguments_of(b, entry);
  MlirAttribute attrs = get_attr(function, "arg_attrs");
  Attributes kept = {0};
  move_to_start(b, entry);
  for (int i = 0; i < old.count; i++) {
    MlirType type = type_of(old.at[i]), bound = bound_of(b, function, i);
    MlirValue value = is_none(old.at[i]) ? build_torch_none(b)
                                         : mlirBlockAddArgument(entry, bound.ptr ? bound : type,
                                                                mlirValueGetLocation(old.at[i]));
    mlirValueReplaceAllUsesOfWith(old.at[i], bound.ptr ? convert_tensor(b, value, type) : value);
    if (attrs.ptr && !is_none(old.at[i]))
      PUSH(b, kept, without_bound(b, mlirArrayAttrGetElement(attrs, i)));
  }
  for (int i = old.count - 1; i >= 0; i--)
    mlirBlockEraseArgument(entry, (unsigned)i);
  if (attrs.ptr)
    set_attr(function, "arg_attrs", array_attr(b, kept));
}

static void flatten(Builder *b, MlirValue value, Values *flat) {
  if (!is_nested(value)) {
    PUSH(b, *flat, value);
    return;
  }
  Types types = contained_types(type_of(value));
  MlirOperation source = definer(value);
  Values parts = {0};
  if (op_is(source, "torch.prim.TupleConstruct"))
    parts = operands_of(b, source);
  else if (types.count)
    parts = results_of(b, build_op(b, (OpSpec){"torch.prim.TupleUnpack", VALUES(value), types}));
  for (int i = 0; i < parts.count; i++)
    flatten(b, build_torch_cast(b, parts.at[i], types.at[i]), flat);
}

// The reverse: takes the value's parts from the front of `flat`.
static MlirValue nest(Builder *b, MlirType type, Values *flat) {
  if (torch_kind(type) == TORCH_NONE)
    return build_torch_none(b);
  if (torch_kind(type) != TORCH_TUPLE)
    return *flat->at++;
  Values parts = {0};
  for (int i = 0; i < contained_types(type).count; i++)
    PUSH(b, parts, nest(b, contained_types(type).at[i], flat));
  return build_value(b, "torch.prim.TupleConstruct", type, parts);
}

static void adjust_call(Builder *b, MlirOperation call, MlirOperation function) {
  move_before(b, call);
  Values operands = {0};
  for (int i = 0; i < operand_count(call); i++) {
    MlirValue given = operand(call, i);
    if (is_none(given))
      continue;
    MlirType type = type_of(mlirBlockGetArgument(body_of(function), operands.count));
    PUSH(b, operands, same_type(type, type_of(given)) ? given : convert_tensor(b, given, type));
  }
  Types types = types_of(b, operands_of(b, return_of(function)));
  Values flat = results_of(b, build_like(b, call, operands, types));
  Values nested = {0};
  for (int i = 0; i < result_count(call); i++)
    PUSH(b, nested, nest(b, type_of(result(call, i)), &flat));
  replace_op(call, nested);
}

static bool needs_adjusting(Builder *b, MlirOperation function) {
  Values arguments = arguments_of(b, body_of(function));
  for (int i = 0; i < arguments.count; i++)
    if (is_none(arguments.at[i]) || bound_of(b, function, i).ptr)
      return true;
  return any_value(operands_of(b, return_of(function)), is_nested);
}

void adjust_calling_conventions(Builder *b, MlirOperation module) {
  Ops functions = functions_in(b, module);
  for (int f = 0; f < functions.count; f++) {
    MlirOperation function = functions.at[f], last = return_of(function);
    b->loc = mlirOperationGetLocation(function);
    if (!last.ptr || !needs_adjusting(b, function))
      continue;
    adjust_arguments(b, function);
    move_before(b, last);
    Values results = operands_of(b, last), flat = {0};
    for (int i = 0; i < results.count; i++)
      flatten(b, results.at[i], &flat);
    if (any_value(results, is_nested))
      mlirOperationRemoveAttributeByName(function, string_ref("res_attrs"));
    mlirOperationSetOperands(last, flat.count, flat.at);
    update_function_type(b, function);
    Ops calls = calls_to(b, calls_in(b, module), function);
    for (int i = 0; i < calls.count; i++)
      adjust_call(b, calls.at[i], function);
  }
}

//===- torch-refine-public-return ------------------------------------------------------------===//

static bool knows_as_much(MlirType type, MlirType other) {
  TensorInfo x = tensor_info(type), y = tensor_info(other);
  if ((y.ranked && !x.ranked) || (y.dtype != DTYPE_UNKNOWN && x.dtype == DTYPE_UNKNOWN))
    return false;
  for (int d = 0; y.ranked && d < y.sizes.count; d++)
    if (y.sizes.at[d] != DYNAMIC && x.sizes.at[d] == DYNAMIC)
      return false;
  return true;
}

// A copy that has other users may have been written to since it was made.
static MlirValue without_erasure(Builder *b, MlirValue value) {
  for (;;) {
    MlirOperation op = definer(value);
    bool is_copy = op_is(op, "torch.copy.to_tensor") && users_of(b, value).count == 1;
    bool erases = op_is(op, "torch.tensor_static_info_cast") &&
                  (torch_kind(type_of(value)) == TORCH_VTENSOR || users_of(b, value).count == 1) &&
                  knows_as_much(type_of(operand(op, 0)), type_of(value));
    if (!is_copy && !erases)
      return value;
    value = operand(op, 0);
  }
}

void refine_public_return(Builder *b, MlirOperation module) {
  Ops functions = functions_in(b, module), calls = calls_in(b, module);
  for (int f = 0; f < functions.count; f++) {
    MlirOperation function = functions.at[f], last = return_of(function);
    if (!last.ptr || !is_public(function) || calls_to(b, calls, function).count)
      continue;
    move_before(b, last);
    Values results = operands_of(b, last);
    for (int i = 0; i < results.count; i++) {
      MlirValue value = without_erasure(b, results.at[i]);
      bool is_tensor = is_torch_tensor(type_of(value));
      results.at[i] =
          is_tensor ? convert_tensor(b, value, with_value_semantics(b, type_of(value))) : value;
    }
    mlirOperationSetOperands(last, results.count, results.at);
    update_function_type(b, function);
  }
}
