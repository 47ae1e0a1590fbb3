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

bool match_torch_string(MlirValue value, const char **text) {
  MlirAttribute constant = constant_of(value, TORCH_STR);
  if (!constant.ptr)
    constant = constant_of(value, TORCH_DEVICE);
  if (constant.ptr)
    *text = attr_string(constant);
  return constant.ptr != NULL;
}

bool match_torch_list(Builder *b, MlirValue value, Values *elements) {
  if (!op_is(definer(value), "torch.prim.ListConstruct"))
    return false;
  *elements = operands_of(b, definer(value));
  return true;
}

static MlirValue build_constant(Builder *b, TorchKind kind, MlirAttribute value) {
  MlirType type = torch_type(b->context, kind);
  return build_value_with(b, constant_op_for(type), type, (Values){0}, ATTRS({"value", value}));
}

MlirValue build_torch_int(Builder *b, int64_t number) {
  return build_constant(b, TORCH_INT, int_attr(b, 64, number));
}

MlirValue build_torch_float(Builder *b, double number) {
  return build_constant(b, TORCH_FLOAT, mlirFloatAttrDoubleGet(b->context, f64_type(b), number));
}

MlirValue build_torch_bool(Builder *b, bool truth) {
  return build_constant(b, TORCH_BOOL, mlirBoolAttrGet(b->context, truth));
}

MlirValue build_torch_none(Builder *b) { return build_constant(b, TORCH_NONE, (MlirAttribute){0}); }

MlirValue build_torch_list(Builder *b, MlirType element, Values elements) {
  MlirType type = torch_container_type(b->context, TORCH_LIST, TYPES(element));
  return build_value(b, "torch.prim.ListConstruct", type, elements);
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
  const char *device = NULL;
  if (kind == TORCH_NONE || kind == TORCH_STR)
    (void)snprintf(name, capacity, "%s", torch_types[kind].mnemonic);
  else if (match_torch_int(value, &whole))
    (void)snprintf(name, capacity, "int%" PRId64, whole);
  else if (match_torch_float(value, &real))
    name_float(real, name, capacity);
  else if (match_torch_bool(value, &truth))
    (void)snprintf(name, capacity, "%s", truth ? "true" : "false");
  else if (match_torch_string(value, &device))
    (void)snprintf(name, capacity, "%s", device);

  char *kept = name;
  for (const char *c = name; *c; c++)
    if (isalnum((unsigned char)*c) || *c == '.' || *c == '-')
      *kept++ = *c;
  *kept = '\0';
}
