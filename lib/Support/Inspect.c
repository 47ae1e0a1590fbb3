// Reads ops, values, types and attributes.
#include "Support/Inspect.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

// MLIR ends the bytes of every string attribute, and so of every identifier, with a zero.
const char *op_name(MlirOperation op) { return mlirIdentifierStr(mlirOperationGetName(op)).data; }

bool op_is(MlirOperation op, const char *name) { return op.ptr && strcmp(op_name(op), name) == 0; }

bool op_in_dialect(MlirOperation op, const char *dialect) {
  size_t length = strlen(dialect);
  return op.ptr && strncmp(op_name(op), dialect, length) == 0 && op_name(op)[length] == '.';
}

bool is_listed(MlirOperation op, const char *names) {
  for (; op.ptr && *names; names += strspn(names, " ")) {
    size_t length = strcspn(names, " ");
    if (strncmp(op_name(op), names, length) == 0 &&
        (!op_name(op)[length] || names[length - 1] == '.'))
      return true;
    names += length;
  }
  return false;
}

Values operands_of(Builder *b, MlirOperation op) { return operands_from(b, op, 0); }

Values operands_from(Builder *b, MlirOperation op, int first) {
  Values values = {0};
  for (int i = first, n = operand_count(op); i < n; i++)
    PUSH(b, values, operand(op, i));
  return values;
}

Values results_of(Builder *b, MlirOperation op) {
  Values values = {0};
  for (int i = 0, n = result_count(op); i < n; i++)
    PUSH(b, values, result(op, i));
  return values;
}

Values operand_segment(Builder *b, MlirOperation op, int segment) {
  MlirAttribute sizes = get_attr(op, "operandSegmentSizes");
  int first = 0;
  for (int i = 0; i < segment; i++)
    first += mlirDenseI32ArrayGetElement(sizes, i);
  Values values = {0};
  for (int i = 0; i < mlirDenseI32ArrayGetElement(sizes, segment); i++)
    PUSH(b, values, operand(op, first + i));
  return values;
}

MlirAttribute get_attr(MlirOperation op, const char *name) {
  return mlirOperationGetAttributeByName(op, string_ref(name));
}

MlirAttribute get_signature_attr(MlirOperation function, const char *list, int position,
                                 const char *name) {
  MlirAttribute dictionaries = get_attr(function, list);
  if (!dictionaries.ptr || position >= mlirArrayAttrGetNumElements(dictionaries))
    return (MlirAttribute){0};
  return mlirDictionaryAttrGetElementByName(mlirArrayAttrGetElement(dictionaries, position),
                                            string_ref(name));
}

Ints attr_ints(Builder *b, MlirAttribute attr) {
  Ints numbers = {0};
  if (!attr.ptr)
    return numbers;
  if (mlirAttributeIsADenseI64Array(attr))
    for (intptr_t i = 0; i < mlirDenseArrayGetNumElements(attr); i++)
      PUSH(b, numbers, mlirDenseI64ArrayGetElement(attr, i));
  else if (mlirAttributeIsADenseI32Array(attr))
    for (intptr_t i = 0; i < mlirDenseArrayGetNumElements(attr); i++)
      PUSH(b, numbers, mlirDenseI32ArrayGetElement(attr, i));
  else if (mlirAttributeIsADenseIntElements(attr))
    for (intptr_t i = 0; i < mlirElementsAttrGetNumElements(attr); i++)
      PUSH(b, numbers, mlirDenseElementsAttrGetInt64Value(attr, i));
  else if (mlirAttributeIsAArray(attr))
    for (intptr_t i = 0; i < mlirArrayAttrGetNumElements(attr); i++)
      PUSH(b, numbers, mlirIntegerAttrGetValueInt(mlirArrayAttrGetElement(attr, i)));
  return numbers;
}

int64_t attr_int(MlirAttribute attr) { return mlirIntegerAttrGetValueInt(attr); }

const char *attr_string(MlirAttribute attr) {
  MlirStringRef text = mlirAttributeIsAString(attr) ? mlirStringAttrGetValue(attr)
                                                    : mlirFlatSymbolRefAttrGetValue(attr);
  return text.length ? text.data : "";
}

MlirBlock region_block(MlirOperation op, int region) {
  return mlirRegionGetFirstBlock(mlirOperationGetRegion(op, region));
}

Values arguments_of(Builder *b, MlirBlock block) {
  Values values = {0};
  for (intptr_t i = 0, n = mlirBlockGetNumArguments(block); i < n; i++)
    PUSH(b, values, mlirBlockGetArgument(block, i));
  return values;
}

Values yielded_values(Builder *b, MlirBlock block) {
  return operands_of(b, mlirBlockGetTerminator(block));
}

bool is_public(MlirOperation function) {
  MlirAttribute visibility = get_attr(function, "sym_visibility");
  return !visibility.ptr || strcmp(attr_string(visibility), "public") == 0;
}

Ops ops_in(Builder *b, MlirBlock block) {
  Ops ops = {0};
  for (MlirOperation op = mlirBlockGetFirstOperation(block); op.ptr;
       op = mlirOperationGetNextInBlock(op))
    PUSH(b, ops, op);
  return ops;
}

static void collect_ops(Builder *b, MlirOperation root, Ops *ops) {
  for (int region = 0; region < mlirOperationGetNumRegions(root); region++)
    for (MlirBlock block = region_block(root, region); block.ptr;
         block = mlirBlockGetNextInRegion(block))
      for (MlirOperation op = mlirBlockGetFirstOperation(block); op.ptr;
           op = mlirOperationGetNextInBlock(op)) {
        PUSH(b, *ops, op);
        collect_ops(b, op, ops);
      }
}

Ops ops_under(Builder *b, MlirOperation root) {
  Ops ops = {0};
  collect_ops(b, root, &ops);
  return ops;
}

Ops functions_in(Builder *b, MlirOperation root) {
  Ops functions = {0};
  if (op_is(root, "func.func")) {
    if (body_of(root).ptr)
      PUSH(b, functions, root);
  } else if (op_is(root, "builtin.module")) {
    Ops ops = ops_in(b, body_of(root));
    for (int i = 0; i < ops.count; i++)
      APPEND(b, functions, functions_in(b, ops.at[i]));
  }
  return functions;
}

Ops users_of(Builder *b, MlirValue value) {
  Ops users = {0};
  for (MlirOpOperand use = mlirValueGetFirstUse(value); use.ptr; use = mlirOpOperandGetNextUse(use))
    PUSH(b, users, mlirOpOperandGetOwner(use));
  return users;
}

Ops only_listed(Builder *b, Ops ops, const char *names) {
  Ops listed = {0};
  for (int i = 0; i < ops.count; i++)
    if (is_listed(ops.at[i], names))
      PUSH(b, listed, ops.at[i]);
  return listed;
}

MlirOperation definer(MlirValue value) {
  return mlirValueIsAOpResult(value) ? mlirOpResultGetOwner(value) : (MlirOperation){0};
}

MlirBlock block_of(MlirValue value) {
  MlirOperation op = definer(value);
  return op.ptr ? mlirOperationGetBlock(op) : mlirBlockArgumentGetOwner(value);
}

bool is_used(MlirValue value) { return mlirValueGetFirstUse(value).ptr != NULL; }

bool constant_int(MlirValue value, int64_t *number) {
  MlirOperation op = definer(value);
  if (!op_is(op, "arith.constant") || !mlirAttributeIsAInteger(get_attr(op, "value")))
    return false;
  *number = mlirIntegerAttrGetValueInt(get_attr(op, "value"));
  if (bit_width(type_of(value)) == 1)
    *number &= 1;
  return true;
}

Types types_of(Builder *b, Values values) {
  Types types = {0};
  for (int i = 0; i < values.count; i++)
    PUSH(b, types, type_of(values.at[i]));
  return types;
}

bool any_value(Values values, bool (*holds)(MlirValue value)) {
  for (int i = 0; i < values.count; i++)
    if (holds(values.at[i]))
      return true;
  return false;
}

bool is_tensor(MlirValue value) { return mlirTypeIsARankedTensor(type_of(value)); }

MlirType element_type(MlirType type) {
  return mlirTypeIsAShaped(type) ? mlirShapedTypeGetElementType(type) : type;
}

int rank_of(MlirValue value) {
  return mlirTypeIsAShaped(type_of(value)) ? (int)mlirShapedTypeGetRank(type_of(value)) : 0;
}

Ints shape_of_type(Builder *b, MlirType type) {
  Ints shape = {0};
  for (intptr_t i = 0; mlirTypeIsAShaped(type) && i < mlirShapedTypeGetRank(type); i++)
    PUSH(b, shape, mlirShapedTypeGetDimSize(type, i));
  return shape;
}

bool has_static_shape(MlirValue value) {
  return !mlirTypeIsAShaped(type_of(value)) || mlirShapedTypeHasStaticShape(type_of(value));
}

int64_t element_count(Builder *b, MlirValue value) {
  if (!has_static_shape(value))
    return DYNAMIC;
  Ints shape = shape_of(b, value);
  int64_t count = 1;
  for (int i = 0; i < shape.count; i++)
    if (__builtin_mul_overflow(count, shape.at[i], &count))
      count = INT64_MAX;
  return count;
}

bool is_float(MlirType type) { return mlirTypeIsAFloat(element_type(type)); }
bool is_half(MlirType type) { return is_float(type) && bit_width(type) == 16; }
bool is_complex(MlirType type) { return mlirTypeIsAComplex(element_type(type)); }

int bit_width(MlirType type) {
  type = element_type(type);
  if (mlirTypeIsAComplex(type))
    return 2 * bit_width(mlirComplexTypeGetElementType(type));
  if (mlirTypeIsAFloat(type))
    return (int)mlirFloatTypeGetWidth(type);
  return mlirTypeIsAInteger(type) ? (int)mlirIntegerTypeGetWidth(type) : 64;
}
