// Gives functions, calls and returns builtin types.
#include "Conversion/Driver/Driver.h"
#include "Dialect/Tallow/Attributes.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

static MlirType builtin_type_for(Builder *b, MlirType type) {
  return is_torch_type(type) ? convert_type(b, type) : type;
}

static void replace_value(Builder *b, Conversion *c, MlirValue old, MlirValue builtin) {
  if (is_torch_type(type_of(old)))
    define(b, c, old, item_from_builtin(b, builtin, type_of(old)));
  else
    mlirValueReplaceAllUsesOfWith(old, builtin);
}

static Values builtin_operands(Builder *b, Conversion *c, MlirOperation op) {
  Values operands = operands_of(b, op);
  for (int i = 0; i < operands.count; i++)
    if (is_torch_type(type_of(operands.at[i])))
      operands.at[i] = item_to_builtin(b, item_of(b, c, operands.at[i]), type_of(operands.at[i]));
  return operands;
}

// The new arguments follow the old ones, which stay until their users are gone.
void convert_argument(Builder *b, Conversion *c, MlirValue argument) {
  b->loc = mlirValueGetLocation(argument);
  b->subject = format(b, "argument %d", (int)mlirBlockArgumentGetArgNumber(argument));
  MlirType type = builtin_type_for(b, type_of(argument));
  replace_value(b, c, argument, mlirBlockAddArgument(block_of(argument), type, b->loc));
}

void convert_call(Builder *b, Conversion *c, MlirOperation call) {
  Types types = {0};
  for (int i = 0; i < result_count(call); i++)
    PUSH(b, types, builtin_type_for(b, type_of(result(call, i))));
  MlirOperation converted = build_like(b, call, builtin_operands(b, c, call), types);
  for (int i = 0; i < types.count; i++)
    replace_value(b, c, result(call, i), result(converted, i));
  PUSH(b, c->replaced, call);
}

void convert_return(Builder *b, Conversion *c, MlirOperation op) {
  Values operands = builtin_operands(b, c, op);
  mlirOperationSetOperands(op, operands.count, operands.at);
}

// An attribute tells the function's callers what a signless integer stands for.
static void keep_dtype(Builder *b, MlirOperation function, const char *list, int position,
                       MlirType type) {
  Dtype dtype = tensor_info(type).dtype;
  if (is_float8(dtype))
    set_signature_attr(b, function, list, position,
                       (Attr){ATTR_FLOAT8, mlirTypeAttrGet(torch_element_type(b->context, dtype))});
  else if (dtype != DTYPE_UNKNOWN && dtype != DTYPE_BOOL && dtype_info(dtype)->is_unsigned)
    set_signature_attr(b, function, list, position, (Attr){ATTR_UNSIGNED, unit_attr(b)});
}

void finish_signature(Builder *b, MlirOperation function, int count) {
  MlirType type = mlirTypeAttrGetValue(get_attr(function, "function_type"));
  for (int i = 0; i < mlirFunctionTypeGetNumInputs(type); i++)
    keep_dtype(b, function, "arg_attrs", i, mlirFunctionTypeGetInput(type, i));
  for (int i = 0; i < mlirFunctionTypeGetNumResults(type); i++)
    keep_dtype(b, function, "res_attrs", i, mlirFunctionTypeGetResult(type, i));
  for (int i = count - 1; i >= 0; i--)
    mlirBlockEraseArgument(body_of(function), (unsigned)i);
  update_function_type(b, function);
}

static Types declared_types(Builder *b, MlirType function, intptr_t count,
                            MlirType (*type_at)(MlirType, intptr_t)) {
  Types types = {0};
  for (intptr_t i = 0; i < count; i++)
    PUSH(b, types, builtin_type_for(b, type_at(function, i)));
  return types;
}

void convert_declarations(Builder *b, MlirOperation module) {
  Ops ops = ops_in(b, body_of(module));
  for (int i = 0; i < ops.count; i++) {
    if (!op_is(ops.at[i], "func.func") || body_of(ops.at[i]).ptr)
      continue;
    b->loc = mlirOperationGetLocation(ops.at[i]);
    MlirType old = mlirTypeAttrGetValue(get_attr(ops.at[i], "function_type"));
    Types inputs =
        declared_types(b, old, mlirFunctionTypeGetNumInputs(old), mlirFunctionTypeGetInput);
    Types results =
        declared_types(b, old, mlirFunctionTypeGetNumResults(old), mlirFunctionTypeGetResult);
    set_function_type(b, ops.at[i], inputs, results);
  }
}
