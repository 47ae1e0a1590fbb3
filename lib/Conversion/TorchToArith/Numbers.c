// Python's arithmetic on ints, floats and bools. Ints stay symbolic, since most become sizes.
#include "Conversion/TorchToLinalg/Pointwise.h"

typedef struct {
  const char *ops;
  Size (*on_ints)(Builder *b, Size x, Size y);
  const char *formula; // the pointwise op that computes the other cases
  Relation relation;   // of a comparison
  enum { ARITHMETIC, DIVISION, COMPARISON, ON_INTEGERS, TO_INT } kind;
} Operation;

static Size negate(Builder *b, Size x, Size zero) { return size_sub(b, zero, x); }

static Size magnitude(Builder *b, Size x, Size zero) { return size_max(b, x, negate(b, x, zero)); }

static Size unchanged(Builder *b, Size x, Size zero) { return size_add(b, x, zero); }

static Tensor apply_formula(Builder *b, const Operation *row, Item x, Item y) {
  Tensor left = item_operand(b, x);
  Tensor right = item_operand(b, y);
  Dtype dtype = row->kind == ON_INTEGERS ? left.dtype : DTYPE_F64;
  if (dtype_in(left.dtype, COMPLEXES) || dtype_in(right.dtype, COMPLEXES))
    fail(b, "arithmetic on complex numbers is not supported");
  MlirValue first = t_item(b, left, dtype);
  MlirValue second = t_item(b, right, dtype);
  if (row->kind == DIVISION)
    require_true(b, s_is(b, second, NE, 0), "division by zero");
  MlirValue alpha = s_like(b, first, 1);
  MlirValue value = row->formula ? s_apply(b, row->formula, VALUES(first, second, alpha)) : first;
  if (row->kind == TO_INT)
    return t_number(s_convert(b, value, dtype, DTYPE_I64), DTYPE_I64);
  return t_number(value, dtype_of_element(type_of(value)));
}

static void drive_number(Builder *b, Args *a, const void *any_row) {
  const Operation *row = any_row;
  Item x = operand_item(b, a, 0);
  Item y = operand_count(a->op) > 1 ? operand_item(b, a, 1) : (Item){ITEM_INT};
  bool are_ints = x.kind == ITEM_INT && y.kind == ITEM_INT;
  if (are_ints && row->kind == COMPARISON) {
    give(b, a, t_number(size_compare(b, x.size, row->relation, y.size), DTYPE_BOOL));
  } else if (are_ints && row->on_ints) {
    if (row->kind == DIVISION)
      require(b, y.size, NE, fixed(0), "the divisor must not be zero");
    give_size(b, a, row->on_ints(b, x.size, y.size));
  } else {
    give(b, a, apply_formula(b, row, x, y));
  }
}

// The overloads for an int, a float, one of each, and a number that may be either.
#define OVERLOADS(op) op ".int " op ".float " op ".float_int " op ".int_float " op

// A unary op gets 0 as its second operand.
static const Operation rows[] = {
    {OVERLOADS("aten.add"), size_add, "aten.add.Tensor"},
    {OVERLOADS("aten.sub"), size_sub, "aten.sub.Tensor"},
    {OVERLOADS("aten.mul"), size_mul, "aten.mul.Tensor"},
    {OVERLOADS("prim.min"), size_min, "aten.minimum"},
    {OVERLOADS("prim.max"), size_max, "aten.maximum"},
    {OVERLOADS("aten.floordiv"), size_div, "aten.floor_divide", .kind = DIVISION},
    {OVERLOADS("aten.remainder"), size_mod, "aten.remainder.Tensor", .kind = DIVISION},
    {"aten.div.int aten.div.float aten.div", NULL, "aten.div.Tensor", .kind = DIVISION},
    {"aten.pow.int aten.pow.float aten.pow.int_float aten.pow.float_int", NULL,
     "aten.pow.Tensor_Tensor"},
    {"aten.neg.int aten.neg.float aten.neg.Scalar", negate, "aten.neg"},
    {"prim.abs.int prim.abs.float prim.abs.Scalar", magnitude, "aten.abs"},
    {"aten.sqrt.int aten.sqrt.float", NULL, "aten.sqrt"},
    {"aten.exp.int aten.exp.float", NULL, "aten.exp"},
    {"aten.log.int aten.log.float", NULL, "aten.log"},
    {"aten.round.int aten.round.float", NULL, "aten.round"},

    {OVERLOADS("aten.eq") " aten.eq.bool", NULL, "aten.eq.Tensor", EQ, COMPARISON},
    {OVERLOADS("aten.ne") " aten.ne.bool", NULL, "aten.ne.Tensor", NE, COMPARISON},
    {OVERLOADS("aten.lt"), NULL, "aten.lt.Tensor", LT, COMPARISON},
    {OVERLOADS("aten.le"), NULL, "aten.le.Tensor", LE, COMPARISON},
    {OVERLOADS("aten.gt"), NULL, "aten.gt.Tensor", GT, COMPARISON},
    {OVERLOADS("aten.ge"), NULL, "aten.ge.Tensor", GE, COMPARISON},
    {"aten.Bool.int aten.Bool.float", NULL, "aten.ne.Tensor", NE, COMPARISON},

    {"aten.__and__.bool aten.__and__.int", NULL, "aten.bitwise_and.Tensor", .kind = ON_INTEGERS},
    {"aten.__or__.bool aten.__or__.int", NULL, "aten.bitwise_or.Tensor", .kind = ON_INTEGERS},
    {"aten.__xor__.bool aten.__xor__.int", NULL, "aten.bitwise_xor.Tensor", .kind = ON_INTEGERS},
    {"aten.__not__", NULL, "aten.bitwise_not", .kind = ON_INTEGERS},
    {"aten.__lshift__.int", NULL, "aten.__lshift__.Tensor", .kind = ON_INTEGERS},
    {"aten.__rshift__.int", NULL, "aten.__rshift__.Tensor", .kind = ON_INTEGERS},
    {"aten.pow.int_to_int", NULL, "aten.pow.Tensor_Tensor", .kind = ON_INTEGERS},

    {"aten.floor.int aten.floor.float aten.floor.Scalar", unchanged, "aten.floor", .kind = TO_INT},
    {"aten.ceil.int aten.ceil.float aten.ceil.Scalar", unchanged, "aten.ceil", .kind = TO_INT},
    {"aten.Int.bool aten.Int.float aten.Int.Scalar", unchanged, .kind = TO_INT},
    {"aten.Float.bool aten.Float.int aten.Float.Scalar"},
};

const Family number_family = {"Python numbers", TO_ARITH, ROWS(rows), drive_number};
