// Python's arithmetic on ints, floats and bools. Ints stay symbolic, since most become sizes.
#include "Conversion/TorchToLinalg/Pointwise/Pointwise.h"

typedef struct {
  const char *ops;
  Size (*on_ints)(Builder *b, Size x, Size y);
  const char *formula; // the pointwise op that computes the other cases
  Relation relation;   // of a comparison
  enum { ARITHMETIC, DIVISION, COMPARISON, ON_INTEGERS, TO_INT } kind;
  // Checks for where Python raises, or needs more than 64 bits.
  void (*check)(Builder *b, MlirValue x, MlirValue y, MlirValue value);
} NumberOp;

extern const Family number_family;

static Size negate(Builder *b, Size x, Size zero) { return size_sub(b, zero, x); }

static Size magnitude(Builder *b, Size x, Size zero) { return size_max(b, x, negate(b, x, zero)); }

static Size unchanged(Builder *b, Size x, Size zero) { return size_add(b, x, zero); }

//===- Checks -------------------------------------------------------------------------------===//

static MlirValue to_float(Builder *b, MlirValue x) { return s_convert(b, x, DTYPE_I64, DTYPE_F64); }

static void check_domain(Builder *b, MlirValue x, MlirValue y, MlirValue value) {
  MlirValue is_ordinary = s_is_finite(b, x);
  is_ordinary = s_and(b, is_ordinary, s_is_finite(b, y));
  MlirValue is_exempt = s_not(b, is_ordinary);
  require_true(b, s_or(b, is_exempt, s_is_finite(b, value)),
               "a number is outside the function's domain, or the result is out of range");
}

static void check_shift(Builder *b, MlirValue x, MlirValue y, MlirValue value) {
  (void)x, (void)value;
  require_true(b, s_is(b, y, GE, 0), "the shift count must not be negative");
}

static void check_left_shift(Builder *b, MlirValue x, MlirValue y, MlirValue value) {
  check_shift(b, x, y, value);
  MlirValue count = to_float(b, s_min(b, y, s_like(b, y, 65)));
  MlirValue factor = s_apply(b, "aten.exp2", VALUES(count));
  require_near(b, value, s_mul(b, to_float(b, x), factor));
}

static void check_power(Builder *b, MlirValue x, MlirValue y, MlirValue value) {
  require_true(b, s_is(b, y, GE, 0), "the exponent of an integer power must not be negative");
  MlirValue base = to_float(b, x);
  require_near(b, value, s_apply(b, "aten.pow.Tensor_Tensor", VALUES(base, to_float(b, y))));
}

//===- Operations ---------------------------------------------------------------------------===//

static Tensor apply_formula(Builder *b, const NumberOp *row, Item x, Item y) {
  Tensor lhs = item_operand(b, x);
  Tensor rhs = item_operand(b, y);
  Dtype dtype = row->kind == ON_INTEGERS ? lhs.dtype : DTYPE_F64;
  if (dtype_in(lhs.dtype, COMPLEXES) || dtype_in(rhs.dtype, COMPLEXES))
    fail(b, "arithmetic on complex numbers is not supported");
  MlirValue first = t_item(b, lhs, dtype);
  MlirValue second = t_item(b, rhs, dtype);
  if (row->kind == DIVISION)
    require_true(b, s_is(b, second, NE, 0), "division by zero");
  MlirValue alpha = s_like(b, first, 1);
  MlirValue value = row->formula ? s_apply(b, row->formula, VALUES(first, second, alpha)) : first;
  if (row->check)
    row->check(b, first, second, value);
  if (row->kind != TO_INT)
    return t_number(value, dtype_of_element(type_of(value)));
  MlirValue integer = s_convert(b, value, dtype, DTYPE_I64);
  if (dtype_in(lhs.dtype, FLOATS)) {
    MlirValue fits = s_is(b, value, GE, -0x1p63);
    require_true(b, s_and(b, fits, s_is(b, value, LT, 0x1p63)),
                 "the float must be finite, and fit an integer of 64 bits");
  }
  return t_number(integer, DTYPE_I64);
}

static void check_item(Builder *b, Item x) {
  if (x.kind == ITEM_INT)
    require_no_overflow(b, x.size);
}

// A comparison that is proven holds of the true integers, even if they overflow.
static MlirValue compare_ints(Builder *b, Size x, Relation relation, Size y) {
  MlirValue holds = size_compare(b, x, relation, y);
  int64_t known = 0;
  if (!constant_int(holds, &known)) {
    require_no_overflow(b, x);
    require_no_overflow(b, y);
  }
  return holds;
}

// An int may overflow on its way through more arithmetic, which checks what it needs to.
static bool feeds_only_numbers(Builder *b, MlirOperation op) {
  Ops users = users_of(b, result(op, 0));
  for (int i = 0; i < users.count; i++) {
    const char *name = torch_op_name(users.at[i]);
    if (!name || !find_rule_in(&number_family, name).family)
      return false;
  }
  return true;
}

static void drive_number(Builder *b, Args *a, const void *any_row) {
  const NumberOp *row = any_row;
  Item x = operand_item(b, a, 0);
  int count = a->schema ? a->schema->arguments.count : operand_count(a->op);
  Item y = count > 1 ? operand_item(b, a, 1) : (Item){ITEM_INT};
  bool are_ints = x.kind == ITEM_INT && y.kind == ITEM_INT;
  if (are_ints && row->kind == COMPARISON) {
    give(b, a, t_number(compare_ints(b, x.size, row->relation, y.size), DTYPE_BOOL));
  } else if (are_ints && row->on_ints) {
    if (row->kind == DIVISION) {
      require_no_overflow(b, y.size);
      require(b, y.size, NE, fixed(0), "the divisor must not be zero");
    }
    Size size = row->on_ints(b, x.size, y.size);
    if (a->operands.at || !feeds_only_numbers(b, a->op))
      require_no_overflow(b, size);
    give_size(b, a, size);
  } else {
    check_item(b, x);
    check_item(b, y);
    give(b, a, apply_formula(b, row, x, y));
  }
}

// The overloads for an int, a float, one of each, and a number that may be either.
#define OVERLOADS(op) op ".int " op ".float " op ".float_int " op ".int_float " op

// A unary op gets 0 as its second operand.
static const NumberOp rows[] = {
    {OVERLOADS("aten.add"), .on_ints = size_add, .formula = "aten.add.Tensor"},
    {OVERLOADS("aten.sub"), .on_ints = size_sub, .formula = "aten.sub.Tensor"},
    {OVERLOADS("aten.mul"), .on_ints = size_mul, .formula = "aten.mul.Tensor"},
    {OVERLOADS("prim.min"), .on_ints = size_min, .formula = "aten.minimum"},
    {OVERLOADS("prim.max"), .on_ints = size_max, .formula = "aten.maximum"},
    {OVERLOADS("aten.floordiv"), .on_ints = size_div, .formula = "aten.floor_divide",
     .kind = DIVISION},
    // torch-mlir's importer writes Python's % on sizes as an operator named fmod.
    {OVERLOADS("aten.remainder") " aten.fmod.int", .on_ints = size_mod,
     .formula = "aten.remainder.Tensor", .kind = DIVISION},
    {"aten.div.int aten.div.float aten.div", .formula = "aten.div.Tensor", .kind = DIVISION},
    {"aten.pow.int aten.pow.float aten.pow.int_float aten.pow.float_int",
     .formula = "aten.pow.Tensor_Tensor", .check = check_domain},
    {"aten.neg.int aten.neg.float aten.neg.Scalar", .on_ints = negate, .formula = "aten.neg"},
    {"prim.abs.int prim.abs.float prim.abs.Scalar", .on_ints = magnitude, .formula = "aten.abs"},
    {"aten.sqrt.int aten.sqrt.float", .formula = "aten.sqrt", .check = check_domain},
    {"aten.exp.int aten.exp.float", .formula = "aten.exp", .check = check_domain},
    {"aten.log.int aten.log.float", .formula = "aten.log", .check = check_domain},
    {"aten.round.int aten.round.float", .formula = "aten.round"},

    {OVERLOADS("aten.eq") " aten.eq.bool", .formula = "aten.eq.Tensor", .relation = EQ,
     .kind = COMPARISON},
    {OVERLOADS("aten.ne") " aten.ne.bool", .formula = "aten.ne.Tensor", .relation = NE,
     .kind = COMPARISON},
    {OVERLOADS("aten.lt"), .formula = "aten.lt.Tensor", .relation = LT, .kind = COMPARISON},
    {OVERLOADS("aten.le"), .formula = "aten.le.Tensor", .relation = LE, .kind = COMPARISON},
    {OVERLOADS("aten.gt"), .formula = "aten.gt.Tensor", .relation = GT, .kind = COMPARISON},
    {OVERLOADS("aten.ge"), .formula = "aten.ge.Tensor", .relation = GE, .kind = COMPARISON},
    {"aten.Bool.int aten.Bool.float", .formula = "aten.ne.Tensor", .relation = NE,
     .kind = COMPARISON},

    {"aten.__and__.bool aten.__and__.int", .formula = "aten.bitwise_and.Tensor",
     .kind = ON_INTEGERS},
    {"aten.__or__.bool aten.__or__.int", .formula = "aten.bitwise_or.Tensor", .kind = ON_INTEGERS},
    {"aten.__xor__.bool aten.__xor__.int", .formula = "aten.bitwise_xor.Tensor",
     .kind = ON_INTEGERS},
    {"aten.__not__", .formula = "aten.bitwise_not", .kind = ON_INTEGERS},
    {"aten.__lshift__.int", .formula = "aten.__lshift__.Tensor", .kind = ON_INTEGERS,
     .check = check_left_shift},
    {"aten.__rshift__.int", .formula = "aten.__rshift__.Tensor", .kind = ON_INTEGERS,
     .check = check_shift},
    {"aten.pow.int_to_int", .formula = "aten.pow.Tensor_Tensor", .kind = ON_INTEGERS,
     .check = check_power},

    {"aten.floor.int aten.floor.float aten.floor.Scalar", .on_ints = unchanged,
     .formula = "aten.floor", .kind = TO_INT},
    {"aten.ceil.int aten.ceil.float aten.ceil.Scalar", .on_ints = unchanged, .formula = "aten.ceil",
     .kind = TO_INT},
    {"aten.Int.bool aten.Int.float aten.Int.Scalar", .on_ints = unchanged, .kind = TO_INT},
    {"aten.Float.bool aten.Float.int aten.Float.Scalar"},
};

const Family number_family = {"Python numbers", .stages = TO_ARITH, ROWS(rows),
                              .drive = drive_number};
