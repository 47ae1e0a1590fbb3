// The SPIR-V for each arith, math and complex op that is left after the expansions.
#include "Target/SPIRV/Ops.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

MlirType spirv_type(Builder *b, MlirType type) {
  if (mlirTypeIsAComplex(type))
    return vector_type(2, spirv_type(b, mlirComplexTypeGetElementType(type)));
  if (mlirTypeIsAF16(type) || mlirTypeIsAF64(type))
    return int_type(b, bit_width(type));
  int bits = mlirTypeIsAInteger(type) ? bit_width(type) : 1;
  if (bits != 1 && bits != 8 && bits != 16 && bits != 32 && bits != 64)
    fail(b, "SPIR-V cannot hold a value of type %s", type_text(b, type));
  return type;
}

bool computes_in_f64(MlirOperation op) {
  return is_listed(op, "arith. math.") &&
         !is_listed(op, "arith.bitcast arith.constant arith.select") &&
         (mlirTypeIsAF64(type_of(operand(op, 0))) || mlirTypeIsAF64(type_of(result(op, 0))));
}

static bool is_bool(MlirType type) { return mlirTypeIsAInteger(type) && bit_width(type) == 1; }

static MlirValue number(Builder *b, MlirType type, int value) {
  return spirv_constant(b, type,
                        is_float(type) ? mlirFloatAttrDoubleGet(b->context, type, value)
                                       : mlirIntegerAttrGet(type, value));
}

// Without this decoration a driver may reassociate, and may assume that there are no NaNs.
static MlirValue exactly(Builder *b, const char *name, MlirType type, Values operands) {
  MlirAttribute exact = is_float(type_of(operands.at[0])) ? unit_attr(b) : (MlirAttribute){0};
  return build_value_with(b, format(b, "spirv.%s", name), type, operands,
                          ATTRS({"no_contraction", exact}));
}

static MlirValue from_bool(Builder *b, MlirValue x, MlirType type, bool is_signed) {
  MlirValue one = number(b, type, is_signed ? -1 : 1);
  return build_value(b, "spirv.Select", type, VALUES(x, one, number(b, type, 0)));
}

static MlirValue to_bool(Builder *b, MlirValue x) {
  MlirValue one = number(b, type_of(x), 1);
  return exactly(b, "IEqual", int_type(b, 1),
                 VALUES(exactly(b, "BitwiseAnd", type_of(x), VALUES(x, one)), one));
}

//===- Ops that are one instruction -----------------------------------------------------------===//

typedef struct {
  const char *op, *instruction;
  const char *on_bools; // if there is none, they are widened
  bool is_signed;
  bool may_contract;
} Instruction;

static const Instruction instructions[] = {
    {"arith.addf", .instruction = "FAdd"},
    {"arith.addi", .instruction = "IAdd", .on_bools = "LogicalNotEqual"},
    {"arith.andi", .instruction = "BitwiseAnd", .on_bools = "LogicalAnd"},
    {"arith.divf", .instruction = "FDiv"},
    {"arith.divsi", .instruction = "SDiv", .is_signed = true},
    {"arith.divui", .instruction = "UDiv"},
    {"arith.extf", .instruction = "FConvert"},
    {"arith.extsi", .instruction = "SConvert", .is_signed = true},
    {"arith.extui", .instruction = "UConvert"},
    {"arith.fptosi", .instruction = "ConvertFToS"},
    {"arith.fptoui", .instruction = "ConvertFToU"},
    {"arith.maxsi", .instruction = "GL.SMax", .on_bools = "LogicalAnd"},
    {"arith.maxui", .instruction = "GL.UMax", .on_bools = "LogicalOr"},
    {"arith.minsi", .instruction = "GL.SMin", .on_bools = "LogicalOr"},
    {"arith.minui", .instruction = "GL.UMin", .on_bools = "LogicalAnd"},
    {"arith.mulf", .instruction = "FMul"},
    {"arith.muli", .instruction = "IMul", .on_bools = "LogicalAnd"},
    {"arith.negf", .instruction = "FNegate"},
    {"arith.ori", .instruction = "BitwiseOr", .on_bools = "LogicalOr"},
    {"arith.remui", .instruction = "UMod"},
    {"arith.select", .instruction = "Select", .on_bools = "Select"},
    {"arith.shli", .instruction = "ShiftLeftLogical"},
    {"arith.shrsi", .instruction = "ShiftRightArithmetic", .is_signed = true},
    {"arith.shrui", .instruction = "ShiftRightLogical"},
    {"arith.sitofp", .instruction = "ConvertSToF", .is_signed = true},
    {"arith.subf", .instruction = "FSub"},
    {"arith.subi", .instruction = "ISub", .on_bools = "LogicalNotEqual"},
    {"arith.truncf", .instruction = "FConvert"},
    {"arith.trunci", .instruction = "UConvert"},
    {"arith.uitofp", .instruction = "ConvertUToF"},
    {"arith.xori", .instruction = "BitwiseXor", .on_bools = "LogicalNotEqual"},
    {"complex.create", .instruction = "CompositeConstruct", .may_contract = true},
    {"math.absf", .instruction = "GL.FAbs"},
    {"math.ceil", .instruction = "GL.Ceil"},
    {"math.floor", .instruction = "GL.Floor"},
    {"math.fma", .instruction = "GL.Fma", .may_contract = true},
    {"math.roundeven", .instruction = "GL.RoundEven"},
    {"math.sqrt", .instruction = "GL.Sqrt"},
};

static MlirValue apply(Builder *b, const Instruction *row, MlirType type, Values operands) {
  bool takes_bools = is_bool(type_of(operands.at[0]));
  if (takes_bools && row->on_bools)
    return exactly(b, row->on_bools, type, operands);
  if (takes_bools && operands.count == 1)
    return from_bool(b, operands.at[0], type, row->is_signed);
  if (row->may_contract)
    return build_value(b, format(b, "spirv.%s", row->instruction), type, operands);
  if (!is_bool(type))
    return exactly(b, row->instruction, type, operands);
  if (operands.count == 1 && !is_float(type_of(operands.at[0])))
    return to_bool(b, operands.at[0]);
  for (int i = 0; takes_bools && i < operands.count; i++)
    operands.at[i] = from_bool(b, operands.at[i], int_type(b, 32), row->is_signed);
  return to_bool(b, exactly(b, row->instruction, int_type(b, 32), operands));
}

//===- The others -----------------------------------------------------------------------------===//

static MlirValue constant_of(Builder *b, MlirType type, MlirAttribute value) {
  if (!mlirTypeIsAF64(mlirAttributeGetType(value)))
    return spirv_constant(b, type, value);
  union {
    double real;
    int64_t bits;
  } number = {mlirFloatAttrGetValueDouble(value)};
  return spirv_constant(b, type, int_attr(b, 64, number.bits));
}

static MlirValue convert_constant(Builder *b, MlirOperation op, MlirType type, Values operands) {
  MlirAttribute value = get_attr(op, "value");
  if (!op_is(op, "complex.constant"))
    return constant_of(b, type, value);
  for (int i = 0; i < 2; i++)
    PUSH(b, operands, constant_of(b, element_type(type), mlirArrayAttrGetElement(value, i)));
  return build_value(b, "spirv.CompositeConstruct", type, operands);
}

static MlirValue convert_bitcast(Builder *b, MlirOperation op, MlirType type, Values operands) {
  (void)op;
  return same_type(type, type_of(operands.at[0])) ? operands.at[0]
                                                  : build_value(b, "spirv.Bitcast", type, operands);
}

static MlirValue convert_part(Builder *b, MlirOperation op, MlirType type, Values operands) {
  (void)type;
  return component(b, operands.at[0], op_is(op, "complex.im"));
}

// Vulkan leaves OpSRem undefined for negative operands.
static MlirValue convert_remainder(Builder *b, MlirOperation op, MlirType type, Values operands) {
  (void)op;
  if (is_bool(type))
    return spirv_constant(b, type, int_attr(b, 1, 0));
  MlirValue whole =
      exactly(b, "IMul", type, VALUES(exactly(b, "SDiv", type, operands), operands.at[1]));
  return exactly(b, "ISub", type, VALUES(operands.at[0], whole));
}

static MlirValue compare_integers(Builder *b, MlirOperation op, MlirType type, Values operands) {
  static const char *const predicates[] = {
      "IEqual",       "INotEqual",         "SLessThan", "SLessThanEqual",
      "SGreaterThan", "SGreaterThanEqual", "ULessThan", "ULessThanEqual",
      "UGreaterThan", "UGreaterThanEqual"};
  const char *name = predicates[attr_int(get_attr(op, "predicate"))];
  for (int i = 0; i < operands.count; i++)
    if (is_bool(type_of(operands.at[i])))
      operands.at[i] = from_bool(b, operands.at[i], int_type(b, 32), true);
  return exactly(b, name, type, operands);
}

static MlirValue compare_floats(Builder *b, MlirOperation op, MlirType type, Values operands) {
  enum { NEVER = 0, ORDERED = 7, UNORDERED = 14, ALWAYS = 15 };
  static const char *const relations[] = {"Equal",    "GreaterThan",   "GreaterThanEqual",
                                          "LessThan", "LessThanEqual", "NotEqual"};
  int64_t predicate = attr_int(get_attr(op, "predicate"));
  if (predicate == NEVER || predicate == ALWAYS)
    return spirv_constant(b, type, int_attr(b, 1, predicate == ALWAYS));
  if (predicate != ORDERED && predicate != UNORDERED)
    return exactly(b,
                   format(b, "F%s%s", predicate < ORDERED ? "Ord" : "Unord",
                          relations[predicate % ORDERED - 1]),
                   type, operands);
  for (int i = 0; i < operands.count; i++)
    operands.at[i] = exactly(b, "IsNan", type, VALUES(operands.at[i]));
  MlirValue has_nan = exactly(b, "LogicalOr", type, operands);
  return predicate == UNORDERED ? has_nan : exactly(b, "LogicalNot", type, VALUES(has_nan));
}

static const struct {
  const char *ops;
  MlirValue (*convert)(Builder *b, MlirOperation op, MlirType type, Values operands);
} converters[] = {
    {"arith.bitcast", .convert = convert_bitcast},
    {"arith.cmpf", .convert = compare_floats},
    {"arith.cmpi", .convert = compare_integers},
    {"arith.constant complex.constant", .convert = convert_constant},
    {"arith.remsi", .convert = convert_remainder},
    {"complex.im complex.re", .convert = convert_part},
};

static MlirValue widen_f16(Builder *b, MlirValue bits) {
  MlirValue word = exactly(b, "UConvert", int_type(b, 32), VALUES(bits));
  return component(b, exactly(b, "GL.UnpackHalf2x16", vector_type(2, f32_type(b)), VALUES(word)),
                   0);
}

static MlirValue convert_as(Builder *b, MlirOperation op, MlirType type, Values operands) {
  if (op_is(op, "arith.extf") && mlirTypeIsAF16(type_of(operand(op, 0))))
    return widen_f16(b, operands.at[0]);
  for (int i = 0; i < COUNT(converters); i++)
    if (is_listed(op, converters[i].ops))
      return converters[i].convert(b, op, type, operands);
  for (int i = 0; i < COUNT(instructions); i++)
    if (op_is(op, instructions[i].op))
      return apply(b, &instructions[i], type, operands);
  fail(b, "cannot compile '%s' for Vulkan", op_name(op));
}

MlirValue convert_scalar_op(Builder *b, MlirOperation op, Values operands) {
  MlirType type = type_of(result(op, 0));
  if (!computes_in_f64(op))
    return convert_as(b, op, spirv_type(b, type), operands);
  for (int i = 0; i < operands.count; i++)
    if (mlirTypeIsAF64(type_of(operand(op, i))))
      operands.at[i] = build_value(b, "spirv.Bitcast", f64_type(b), VALUES(operands.at[i]));
  if (!mlirTypeIsAF64(type))
    return convert_as(b, op, spirv_type(b, type), operands);
  return build_value(b, "spirv.Bitcast", int_type(b, 64),
                     VALUES(convert_as(b, op, type, operands)));
}
