// tallow-emulate-bf16: leaves no bf16 in a module, and skips no rounding. Arithmetic moves to f32
// between casts, and the casts become integer ops. What remains only moves bits, so it takes i16.
#include "Shim/Resources.h"
#include "Support/Half.h"
#include "Support/Pass.h"
#include "Support/Scalar.h"
#include "Transforms/Precision/Widening.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

static const char casts[] =
    "arith.extf arith.fptosi arith.fptoui arith.sitofp arith.truncf arith.uitofp";

// Ops that do the same to an i16 as to a bf16, once arithmetic is gone. Any other is refused,
// because it might add up the bits as integers.
static const char movers[] =
    "affine. arith.bitcast arith.constant arith.select bufferization. builtin. cf. func. gpu.alloc "
    "gpu.dealloc gpu.func gpu.launch gpu.launch_func gpu.memcpy gpu.memset gpu.return linalg. "
    "memref. ml_program. scf. tensor. ub. vector.";
static const char hidden_arithmetic[] = "affine.parallel memref.atomic_rmw";

static bool is_bf16(MlirType type) { return mlirTypeIsABF16(element_type(type)); }

static const Widening exactly = {is_bf16};

//===- Casts ----------------------------------------------------------------------------------===//

static bool is_cast(MlirOperation op) { return is_listed(op, casts) && applies_to_op(exactly, op); }

static void check_rounding_mode(Builder *b, MlirOperation op) {
  enum { TO_NEAREST_EVEN };
  MlirAttribute mode = get_attr(op, "roundingmode");
  if (mode.ptr && attr_int(mode) != TO_NEAREST_EVEN)
    fail(b, "cannot emulate a bf16 cast with a rounding mode other than to_nearest_even");
}

// The conversion needs constants, which a tensor of unknown size cannot have.
static void scalarize_cast(Builder *b, MlirOperation op) {
  if (!is_cast(op))
    return;
  move_before(b, op);
  check_rounding_mode(b, op);
  MlirValue x = operand(op, 0);
  if (mlirTypeIsATensor(type_of(x)))
    replace_op(op, VALUES(cast_tensor(b, op_name(op), x, element_of(result(op, 0)))));
}

static MlirValue emulate_cast(Builder *b, MlirOperation op) {
  MlirType bf16 = mlirBF16TypeGet(b->context);
  MlirType to = element_of(result(op, 0));
  MlirValue x = operand(op, 0);
  if (is_bf16(to)) {
    MlirValue rounded = round_to_half(b, cast_for_rounding(b, op_name(op), x), bf16);
    return s_cast(b, "arith.bitcast", half_to_bits(b, rounded, bf16), bf16);
  }
  x = half_from_bits(b, s_cast(b, "arith.bitcast", x, int_type(b, 16)), bf16);
  if (mlirTypeIsAF32(to))
    return x;
  return s_cast(b, is_float(to) && bit_width(to) < 32 ? "arith.truncf" : op_name(op), x, to);
}

//===- Types and attributes -------------------------------------------------------------------===//

static MlirType convert_type(Builder *b, MlirType type);

static Types convert_members(Builder *b, MlirType type, intptr_t count,
                             MlirType (*member)(MlirType type, intptr_t position)) {
  Types members = {0};
  for (intptr_t i = 0; i < count; i++)
    PUSH(b, members, convert_type(b, member(type, i)));
  return members;
}

static MlirType convert_type(Builder *b, MlirType type) {
  if (mlirTypeIsABF16(type))
    return int_type(b, 16);
  if (mlirTypeIsAShaped(type)) {
    MlirType element = convert_type(b, element_type(type));
    return same_type(element, element_type(type)) ? type : with_element(b, type, element);
  }
  if (mlirTypeIsAFunction(type)) {
    Types inputs =
        convert_members(b, type, mlirFunctionTypeGetNumInputs(type), mlirFunctionTypeGetInput);
    Types results =
        convert_members(b, type, mlirFunctionTypeGetNumResults(type), mlirFunctionTypeGetResult);
    return mlirFunctionTypeGet(b->context, inputs.count, inputs.at, results.count, results.at);
  }
  if (mlirTypeIsATuple(type)) {
    Types members = convert_members(b, type, mlirTupleTypeGetNumTypes(type), mlirTupleTypeGetType);
    return mlirTupleTypeGet(b->context, members.count, members.at);
  }
  // There is no way to look into any other type but to print it.
  bool is_plain = mlirTypeIsAFloat(type) || mlirTypeIsAInteger(type) || mlirTypeIsAIndex(type);
  if (!is_plain && strstr(type_text(b, type), "bf16"))
    fail(b, "cannot emulate the bf16 in %s", type_text(b, type));
  return type;
}

static MlirAttribute convert_attr(Builder *b, MlirAttribute attr);

// Constants keep their bytes, so that every NaN does too.
static MlirAttribute convert_elements(Builder *b, MlirAttribute attr) {
  MlirType type = convert_type(b, mlirAttributeGetType(attr));
  if (same_type(type, mlirAttributeGetType(attr)))
    return attr;
  if (resource_name(attr))
    return retype_resource(attr, type);
  if (mlirAttributeIsASparseElements(attr))
    return mlirSparseElementsAttribute(type, mlirSparseElementsAttrGetIndices(attr),
                                       convert_attr(b, mlirSparseElementsAttrGetValues(attr)));
  if (!mlirAttributeIsADenseFPElements(attr))
    fail(b, "cannot emulate this kind of bf16 constant");
  int64_t count = mlirDenseElementsAttrIsSplat(attr) ? 1 : mlirElementsAttrGetNumElements(attr);
  return mlirDenseElementsAttrRawBufferGet(type, (size_t)count * sizeof(int16_t),
                                           mlirDenseElementsAttrGetRawData(attr));
}

static MlirAttribute convert_attr(Builder *b, MlirAttribute attr) {
  if (mlirAttributeIsAType(attr))
    return mlirTypeAttrGet(convert_type(b, mlirTypeAttrGetValue(attr)));
  if (mlirAttributeIsAElements(attr))
    return convert_elements(b, attr);
  if (mlirAttributeIsAFloat(attr) && is_bf16(mlirAttributeGetType(attr))) {
    MlirType holder = vector_type(1, mlirAttributeGetType(attr));
    MlirAttribute bits = convert_elements(b, mlirDenseElementsAttrSplatGet(holder, attr));
    return mlirDenseElementsAttrGetSplatValue(bits);
  }
  if (mlirAttributeIsAArray(attr)) {
    Attributes items = {0};
    for (intptr_t i = 0; i < mlirArrayAttrGetNumElements(attr); i++)
      PUSH(b, items, convert_attr(b, mlirArrayAttrGetElement(attr, i)));
    return array_attr(b, items);
  }
  if (mlirAttributeIsADictionary(attr)) {
    intptr_t count = mlirDictionaryAttrGetNumElements(attr);
    MlirNamedAttribute *entries = NEW(b, MlirNamedAttribute, count);
    for (intptr_t i = 0; i < count; i++) {
      entries[i] = mlirDictionaryAttrGetElement(attr, i);
      entries[i].attribute = convert_attr(b, entries[i].attribute);
    }
    return mlirDictionaryAttrGet(b->context, count, entries);
  }
  return attr;
}

//===- The pass -------------------------------------------------------------------------------===//

static Values values_defined_by(Builder *b, MlirOperation op) {
  Values values = results_of(b, op);
  for (int region = 0; region < mlirOperationGetNumRegions(op); region++)
    for (MlirBlock block = region_block(op, region); block.ptr;
         block = mlirBlockGetNextInRegion(block))
      APPEND(b, values, arguments_of(b, block));
  return values;
}

static void check_only_moves(Builder *b, MlirOperation op) {
  if (is_listed(op, movers) && !is_listed(op, hidden_arithmetic))
    return;
  b->loc = mlirOperationGetLocation(op);
  Values values = values_defined_by(b, op);
  APPEND(b, values, operands_of(b, op));
  for (int i = 0; i < values.count; i++)
    if (!same_type(convert_type(b, type_of(values.at[i])), type_of(values.at[i])))
      fail(b, "cannot emulate bf16 in '%s'", op_name(op));
}

static void retype(Builder *b, MlirOperation op) {
  b->loc = mlirOperationGetLocation(op);
  Values values = values_defined_by(b, op);
  for (int i = 0; i < values.count; i++)
    mlirValueSetType(values.at[i], convert_type(b, type_of(values.at[i])));
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++) {
    MlirNamedAttribute attr = mlirOperationGetAttribute(op, i);
    MlirAttribute converted = convert_attr(b, attr.attribute);
    if (!mlirAttributeEqual(converted, attr.attribute))
      set_attr(op, mlirIdentifierStr(attr.name).data, converted);
  }
}

// A named op derives its body from its types, so on i16 it would compute something else.
static void generalize_if_computing(Builder *b, MlirOperation op) {
  if (op_in_dialect(op, "linalg") && applies_to_op(exactly, op) && ops_under(b, op).count > 1)
    generalize(b, op);
}

static void widen_arithmetic(Builder *b, MlirOperation op) {
  if (is_arithmetic(op) && applies_to_op(exactly, op))
    compute_in_f32(b, exactly, op);
}

static void replace_cast(Builder *b, MlirOperation op) {
  if (!is_cast(op))
    return;
  move_before(b, op);
  replace_op(op, VALUES(emulate_cast(b, op)));
}

static void drop_idle_bitcast(Builder *b, MlirOperation op) {
  if (op_is(op, "arith.bitcast") && same_type(type_of(operand(op, 0)), type_of(result(op, 0))))
    replace_op(op, operands_of(b, op));
}

static void run(Builder *b, MlirOperation module) {
  static void (*const steps[])(Builder *b, MlirOperation op) = {
      generalize_if_computing, widen_arithmetic, scalarize_cast,   replace_cast,
      check_only_moves,        retype,           drop_idle_bitcast};
  for (int step = 0; step < COUNT(steps); step++) {
    Ops ops = ops_under(b, module);
    for (int i = ops.count - 1; i >= 0; i--) // a step may erase an op with all that it holds
      steps[step](b, ops.at[i]);
  }
  retype(b, module);
}

const PassInfo emulate_bf16_pass = {"tallow-emulate-bf16",
                                    .summary = "Store bf16 as i16, for targets that lack the type",
                                    .apply = run, .needs_module = true};
