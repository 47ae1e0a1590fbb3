// Builds, recognises and names the dialect's constants and lists.
#include "Dialect/Torch/Ops.h"
#include "Support/Inspect.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <mlir-c/BuiltinAttributes.h>
#include <stdio.h>

const char *constant_op_for(MlirType type) {
  static const char *const names[] = {
      [TORCH_VTENSOR] = "torch.vtensor.literal", [TORCH_INT] = "torch.constant.int",
      [TORCH_FLOAT] = "torch.constant.float",    [TORCH_BOOL] = "torch.constant.bool",
      [TORCH_NUMBER] = "torch.constant.number",  [TORCH_STR] = "torch.constant.str",
      [TORCH_NONE] = "torch.constant.none",      [TORCH_DEVICE] = "torch.constant.device",
  };
  return torch_kind(type) < COUNT(names) ? names[torch_kind(type)] : NULL;
}

// The attribute of the constant op that makes `value`, if the value is of this kind; else null.
static MlirAttribute constant_of(MlirValue value, TorchKind kind) {
  MlirType type = type_of(value);
  bool matches = torch_kind(type) == kind && op_is(definer(value), constant_op_for(type));
  return matches ? get_attr(definer(value), "value") : (MlirAttribute){0};
}

bool match_torch_int(MlirValue value, int64_t *number) {
  MlirAttribute constant = constant_of(value, TORCH_INT);
  if (constant.ptr)
    *number = mlirIntegerAttrGetValueInt(constant);
  return constant.ptr != NULL;
}

bool match_torch_float(MlirValue value, double *number) {
  MlirAttribute constant = constant_of(value, TORCH_FLOAT);
  if (constant.ptr)
    *number = mlirFloatAttrGetValueDouble(constant);
  return constant.ptr != NULL;
}

bool match_torch_bool(MlirValue value, bool *truth) {
  MlirAttribute constant = constant_of(value, TORCH_BOOL);
  if (constant.ptr)
    *truth = mlirBoolAttrGetValue(constant);
  return constant.ptr != NULL;
}

static MlirValue build_constant(Builder *b, TorchKind kind, MlirAttribute value) {
  MlirType type = torch_type(b->context, kind);
  return build_value_with(b, constant_op_for(type), type, (Values){0}, ATTRS({"value", value}));
}

MlirValue build_torch_none(Builder *b) { return build_constant(b, TORCH_NONE, (MlirAttribute){0}); }

MlirValue build_torch_int(Builder *b, int64_t number) {
  return build_constant(b, TORCH_INT, int_attr(b, 64, number));
}

MlirValue build_torch_bool(Builder *b, bool truth) {
  return build_constant(b, TORCH_BOOL, mlirBoolAttrGet(b->context, truth));
}

MlirValue build_torch_str(Builder *b, const char *text) {
  return build_constant(b, TORCH_STR, string_attr(b, text));
}

MlirValue build_torch_cast(Builder *b, MlirValue value, MlirType type) {
  MlirType old = type_of(value);
  if (same_type(old, type))
    return value;
  bool widens = is_subtype(old, type);
  if (!widens && !is_subtype(type, old))
    fail(b, "a value of type %s cannot have the type %s", type_text(b, old), type_text(b, type));
  const char *widening = is_torch_tensor(type) ? "torch.tensor_static_info_cast" : "torch.derefine";
  return build_value(b, widens ? widening : "torch.prim.unchecked_cast", type, VALUES(value));
}

MlirValue build_torch_list(Builder *b, MlirType element, Values elements) {
  TypeParts list = {TORCH_LIST, .contained_count = 1, .contained = &element};
  return build_value(b, "torch.prim.ListConstruct", type_from_parts(b->context, list), elements);
}

static void name_float(double number, char *name, size_t capacity) {
  if (isnan(number))
    (void)snprintf(name, capacity, "floatNaN");
  else if (isinf(number))
    (void)snprintf(name, capacity, "float%sInf", number < 0 ? "-" : "");
  else
    (void)snprintf(name, capacity, "float%e", number);
}

// The names are torch-mlir's, which people's FileCheck tests spell out.
void name_torch_result(MlirOperation op, char *name, size_t capacity) {
  if (result_count(op) != 1)
    return;
  MlirValue value = result(op, 0);
  TorchKind kind = torch_kind(type_of(value));
  int64_t whole = 0;
  double real = 0;
  bool truth = false;
  MlirAttribute device = constant_of(value, TORCH_DEVICE);
  if (kind == TORCH_NONE || kind == TORCH_STR)
    (void)snprintf(name, capacity, "%s", torch_types[kind].mnemonic);
  else if (match_torch_int(value, &whole))
    (void)snprintf(name, capacity, "int%" PRId64, whole);
  else if (match_torch_float(value, &real))
    name_float(real, name, capacity);
  else if (match_torch_bool(value, &truth))
    (void)snprintf(name, capacity, "%s", truth ? "true" : "false");
  else if (device.ptr)
    (void)snprintf(name, capacity, "%s", attr_string(device));

  char *kept = name;
  for (const char *c = name; *c; c++)
    if (isalnum((unsigned char)*c) || *c == '.' || *c == '-')
      *kept++ = *c;
  *kept = '\0';
}
