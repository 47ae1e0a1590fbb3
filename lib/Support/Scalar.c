// Builds arith ops from one table of operations.
#include "Support/Scalar.h"
#include "Support/Inspect.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

static MlirValue constant(Builder *b, MlirType type, MlirAttribute element) {
  MlirAttribute value =
      mlirTypeIsAShaped(type) ? mlirDenseElementsAttrSplatGet(type, element) : element;
  return build_value_with(b, "arith.constant", type, (Values){0}, ATTRS({"value", value}));
}

MlirValue s_float(Builder *b, MlirType type, double value) {
  return constant(b, type, mlirFloatAttrDoubleGet(b->context, element_type(type), value));
}

MlirValue s_int(Builder *b, MlirType type, int64_t value) {
  if (is_float(type))
    return s_float(b, type, (double)value);
  int unused_bits = bit_width(type) < 64 ? 64 - bit_width(type) : 0;
  int64_t wrapped = (int64_t)((uint64_t)value << unused_bits) >> unused_bits;
  return constant(b, type, mlirIntegerAttrGet(element_type(type), wrapped));
}

MlirValue s_index(Builder *b, int64_t value) { return s_int(b, index_type(b), value); }
MlirValue s_bool(Builder *b, bool value) { return s_int(b, int_type(b, 1), value); }

MlirValue s_unary(Builder *b, const char *name, MlirValue x) {
  return build_value(b, name, type_of(x), VALUES(x));
}

MlirValue s_binary(Builder *b, const char *name, MlirValue x, MlirValue y) {
  return build_value(b, name, type_of(x), VALUES(x, y));
}

MlirValue s_with_int(Builder *b, const char *name, MlirValue x, int64_t y) {
  return s_binary(b, name, x, s_int(b, type_of(x), y));
}

MlirValue s_cast(Builder *b, const char *name, MlirValue x, MlirType element) {
  return build_value(b, name, with_element(b, type_of(x), element), VALUES(x));
}

typedef enum { ADD, SUB, MUL, DIV, REM, MIN, MAX, AND, OR, XOR } ArithOp;

static const struct {
  const char *integer, *real, *complex;
  enum { NO_IDENTITY, ON_THE_RIGHT, ON_EITHER_SIDE } side;
  int64_t identity;
} operations[] = {
    [ADD] = {"arith.addi", "arith.addf", "complex.add", .side = ON_EITHER_SIDE, .identity = 0},
    [SUB] = {"arith.subi", "arith.subf", "complex.sub", .side = ON_THE_RIGHT, .identity = 0},
    [MUL] = {"arith.muli", "arith.mulf", "complex.mul", .side = ON_EITHER_SIDE, .identity = 1},
    [DIV] = {"arith.divsi", "arith.divf", "complex.div", .side = ON_THE_RIGHT, .identity = 1},
    [REM] = {"arith.remsi", "arith.remf"},
    [MIN] = {"arith.minsi", "arith.minimumf"},
    [MAX] = {"arith.maxsi", "arith.maximumf"},
    [AND] = {"arith.andi", .side = ON_EITHER_SIDE, .identity = -1},
    [OR] = {"arith.ori", .side = ON_EITHER_SIDE, .identity = 0},
    [XOR] = {"arith.xori", .side = ON_EITHER_SIDE, .identity = 0},
};

static int64_t evaluate(ArithOp operation, int64_t x, int64_t y) {
  switch (operation) {
  case ADD:
    return (int64_t)((uint64_t)x + (uint64_t)y);
  case SUB:
    return (int64_t)((uint64_t)x - (uint64_t)y);
  case MUL:
    return (int64_t)((uint64_t)x * (uint64_t)y);
  case DIV:
    return y == -1 ? evaluate(SUB, 0, x) : x / y;
  case REM:
    return y == -1 ? 0 : x % y;
  case MIN:
    return x < y ? x : y;
  case MAX:
    return x > y ? x : y;
  case AND:
    return x & y;
  case OR:
    return x | y;
  default:
    return x ^ y;
  }
}

// As `constant_int`, but a true i1 is -1, which is how signed operations see it.
static bool signed_constant(MlirValue value, int64_t *number) {
  if (!constant_int(value, number))
    return false;
  if (bit_width(type_of(value)) == 1)
    *number = -*number;
  return true;
}

static MlirValue arithmetic(Builder *b, ArithOp operation, MlirValue x, MlirValue y) {
  MlirType type = type_of(x);
  const char *name = is_float(type)     ? operations[operation].real
                     : is_complex(type) ? operations[operation].complex
                                        : operations[operation].integer;
  if (!name)
    fail(b, "%s has no form for %s", operations[operation].integer, type_text(b, type));
  int64_t lhs = 0;
  int64_t rhs = 0;
  bool lhs_known = signed_constant(x, &lhs);
  bool rhs_known = signed_constant(y, &rhs);
  if (lhs_known && rhs_known && (rhs != 0 || (operation != DIV && operation != REM)))
    return s_int(b, type, evaluate(operation, lhs, rhs));
  int64_t identity = operations[operation].identity;
  if (rhs_known && rhs == identity && operations[operation].side != NO_IDENTITY)
    return x;
  if (lhs_known && lhs == identity && operations[operation].side == ON_EITHER_SIDE)
    return y;
  if ((operation == MUL || operation == AND) && ((lhs_known && !lhs) || (rhs_known && !rhs)))
    return s_int(b, type, 0);
  return s_binary(b, name, x, y);
}

MlirValue s_add(Builder *b, MlirValue x, MlirValue y) { return arithmetic(b, ADD, x, y); }
MlirValue s_sub(Builder *b, MlirValue x, MlirValue y) { return arithmetic(b, SUB, x, y); }
MlirValue s_mul(Builder *b, MlirValue x, MlirValue y) { return arithmetic(b, MUL, x, y); }
MlirValue s_div(Builder *b, MlirValue x, MlirValue y) { return arithmetic(b, DIV, x, y); }
MlirValue s_rem(Builder *b, MlirValue x, MlirValue y) { return arithmetic(b, REM, x, y); }
MlirValue s_min(Builder *b, MlirValue x, MlirValue y) { return arithmetic(b, MIN, x, y); }
MlirValue s_max(Builder *b, MlirValue x, MlirValue y) { return arithmetic(b, MAX, x, y); }
MlirValue s_and(Builder *b, MlirValue x, MlirValue y) { return arithmetic(b, AND, x, y); }
MlirValue s_or(Builder *b, MlirValue x, MlirValue y) { return arithmetic(b, OR, x, y); }
MlirValue s_xor(Builder *b, MlirValue x, MlirValue y) { return arithmetic(b, XOR, x, y); }
MlirValue s_not(Builder *b, MlirValue x) { return s_xor(b, x, s_int(b, type_of(x), -1)); }

MlirValue s_fma(Builder *b, MlirValue x, MlirValue y, MlirValue addend) {
  if (!is_float(type_of(x)))
    return s_add(b, s_mul(b, x, y), addend);
  return build_value(b, "math.fma", type_of(x), VALUES(x, y, addend));
}

static MlirValue compare(Builder *b, const char *name, int predicate, MlirValue x, MlirValue y) {
  MlirAttribute attr = int_attr(b, 64, predicate);
  return build_value_with(b, name, with_element(b, type_of(x), int_type(b, 1)), VALUES(x, y),
                          ATTRS({"predicate", attr}));
}

MlirValue s_compare(Builder *b, Relation relation, MlirValue x, MlirValue y) {
  // Relation counts as arith.cmpi's predicates do. These are arith.cmpf's.
  static const int ordered[] = {1, 13, 4, 5, 2, 3, 4, 5, 2, 3};
  if (is_float(type_of(x)))
    return compare(b, "arith.cmpf", ordered[relation], x, y);
  int64_t lhs = 0;
  int64_t rhs = 0;
  if (!same_value(x, y) && !(signed_constant(x, &lhs) && signed_constant(y, &rhs)))
    return compare(b, "arith.cmpi", (int)relation, x, y);
  if (mlirTypeIsAShaped(type_of(x)))
    return compare(b, "arith.cmpi", (int)relation, x, y);
  bool equal = lhs == rhs;
  bool less = relation >= ULT ? (uint64_t)lhs < (uint64_t)rhs : lhs < rhs;
  const bool holds[] = {equal, !equal, less, less || equal, !less && !equal, !less};
  return s_bool(b, holds[relation >= ULT ? relation - ULT + LT : relation]);
}

MlirValue s_is_nan(Builder *b, MlirValue x) {
  enum { UNORDERED = 14 };
  return compare(b, "arith.cmpf", UNORDERED, x, x);
}

MlirValue s_select(Builder *b, MlirValue condition, MlirValue x, MlirValue y) {
  int64_t known = 0;
  if (constant_int(condition, &known))
    return known ? x : y;
  return same_value(x, y) ? x : build_value(b, "arith.select", type_of(x), VALUES(condition, x, y));
}
