// Python's operators. On constants they fold, and otherwise they build the ops that torch-mlir has.
#include "Conversion/Decompose/Terms.h"

#include <math.h>
#include <string.h>

typedef enum { ARITHMETIC, COMPARISON, ON_TENSORS } OperatorKind;

typedef struct {
  const char *symbol;
  OperatorKind kind;
  const char *on_tensors;
  const char *reflected; // takes the operands the other way round
  const char *on_ints, *on_floats;
  double (*fold)(double x, double y);
} Operator;

static double add(double x, double y) { return x + y; }
static double subtract(double x, double y) { return x - y; }
static double multiply(double x, double y) { return x * y; }
static double divide(double x, double y) { return x / y; }
static double is_equal(double x, double y) { return x == y; }
static double is_unequal(double x, double y) { return x != y; }
static double is_below(double x, double y) { return x < y; }
static double is_at_most(double x, double y) { return x <= y; }
static double is_above(double x, double y) { return x > y; }
static double is_at_least(double x, double y) { return x >= y; }

// A comparison with no op for floats uses that of its reflection.
static const Operator operators[] = {
    {"+", ARITHMETIC, "add", "add", "aten.add.int", "aten.add.float", add},
    {"-", ARITHMETIC, "sub", "rsub", "aten.sub.int", "aten.sub.float", subtract},
    {"*", ARITHMETIC, "mul", "mul", "aten.mul.int", "aten.mul.float", multiply},
    {"/", ARITHMETIC, "div", .on_floats = "aten.div.float", .fold = divide},
    {"//", ARITHMETIC, "floor_divide", .on_ints = "aten.floordiv.int"},
    {"%", ARITHMETIC, "remainder", .on_ints = "aten.remainder.int"},
    {"**", ARITHMETIC, "pow", .fold = pow},
    {"min", ARITHMETIC, .on_ints = "prim.min.int", .fold = fmin},
    {"max", ARITHMETIC, .on_ints = "prim.max.int", .fold = fmax},
    {"==", COMPARISON, "eq", "eq", "aten.eq.int", "aten.eq.float", is_equal},
    {"!=", COMPARISON, "ne", "ne", "aten.ne.int", .fold = is_unequal},
    {"<", COMPARISON, "lt", "gt", "aten.lt.int", "aten.lt.float", is_below},
    {"<=", COMPARISON, "le", "ge", "aten.le.int", .fold = is_at_most},
    {">", COMPARISON, "gt", "lt", "aten.gt.int", "aten.gt.float", is_above},
    {">=", COMPARISON, "ge", "le", "aten.ge.int", "aten.ge.float", is_at_least},
    {"&", ON_TENSORS, "bitwise_and"},
    {"|", ON_TENSORS, "bitwise_or"},
    {"@", ON_TENSORS, "matmul"},
};

static bool is(const char *symbol, const char *other) { return strcmp(symbol, other) == 0; }

//===- Numbers ------------------------------------------------------------------------------===//

static Term bool_to_int(Expansion *e, Term x) {
  double known = 0;
  if (!is_bool_term(x))
    return x;
  return match_number(x, &known) ? int_term(known != 0)
                                 : build_torch_op(e, "aten.Int.bool", TERMS(x));
}

static Term to_float(Expansion *e, Term x) {
  double number = 0;
  if (match_number(x, &number))
    return float_term(e, number);
  return x.item.kind == ITEM_INT ? build_torch_op(e, "aten.Float.Scalar", TERMS(x)) : x;
}

static Term on_numbers(Expansion *e, const Operator *op, Term x, Term y) {
  x = bool_to_int(e, x);
  y = bool_to_int(e, y);
  if (x.item.kind == ITEM_INT && y.item.kind == ITEM_INT && op->on_ints)
    return build_torch_op(e, op->on_ints, TERMS(x, y));
  double lhs = 0;
  double rhs = 0;
  if (match_number(y, &rhs) && match_number(x, &lhs) && op->fold) {
    double folded = op->fold(lhs, rhs);
    return op->kind == COMPARISON ? bool_term(e, folded != 0) : float_term(e, folded);
  }
  if (is(op->symbol, "**") && x.item.kind == ITEM_INT && rhs == 0.5)
    return build_torch_op(e, "aten.sqrt.int", TERMS(x));
  if (is(op->symbol, "!="))
    return apply_unary(e, "not", apply_binary(e, "==", x, y));
  if (is(op->symbol, "<="))
    return apply_binary(e, ">=", y, x);
  // torch-mlir has no power of floats.
  const char *name = is(op->symbol, "**") && !e->output.ptr ? "aten.pow.float" : op->on_floats;
  if (!name)
    fail(e->b, "its numbers must be known at compile time");
  x = to_float(e, x);
  return build_torch_op(e, name, TERMS(x, to_float(e, y)));
}

//===- Tensors ------------------------------------------------------------------------------===//

// Such as the product with an `alpha` that was left at 1.
static bool changes_nothing(const Operator *op, Term x, Term y) {
  double number = 0;
  unsigned kept = is(op->symbol, "*") && y.item.kind == ITEM_INT ? NUMBERS : INEXACT;
  return (is(op->symbol, "*") || is(op->symbol, "/")) && match_number(y, &number) && number == 1 &&
         dtype_in(x.item.tensor.dtype, kept);
}

static Term on_tensors(Expansion *e, const Operator *op, Term x, Term y) {
  if (is_tensor_term(x))
    return changes_nothing(op, x, y) ? x : call_op(e, op->on_tensors, TERMS(x, y));
  if (is(op->symbol, "/"))
    return apply_binary(e, "*", call_op(e, "reciprocal", TERMS(y)), x);
  if (!op->reflected)
    return call_op(e, op->on_tensors, TERMS(x, y));
  return changes_nothing(op, y, x) ? y : call_op(e, op->reflected, TERMS(y, x));
}

//===- Lists, strings and None --------------------------------------------------------------===//

static Term are_equal(Expansion *e, Term x, Term y) {
  if (x.item.kind != y.item.kind || x.elements.count != y.elements.count)
    return bool_term(e, false);
  if (x.item.kind == ITEM_TEXT)
    return bool_term(e, is(x.item.text, y.item.text));
  Term all = bool_term(e, true);
  for (int i = 0; i < x.elements.count; i++)
    all = apply_binary(e, "and", all, apply_binary(e, "==", x.elements.at[i], y.elements.at[i]));
  return all;
}

static Term is_among(Expansion *e, Term x, Terms choices) {
  Term any = bool_term(e, false);
  for (int i = 0; i < choices.count; i++)
    any = apply_binary(e, "or", any, apply_binary(e, "==", x, choices.at[i]));
  return any;
}

static Term on_others(Expansion *e, const char *symbol, Term x, Term y) {
  if (is(symbol, "=="))
    return are_equal(e, x, y);
  if (is(symbol, "!="))
    return apply_unary(e, "not", are_equal(e, x, y));
  Terms joined = {0};
  for (int64_t copies = is(symbol, "*") ? term_int(e, y) : 1; copies > 0; copies--)
    APPEND(e->b, joined, term_elements(e, x));
  if (!is(symbol, "*"))
    APPEND(e->b, joined, term_elements(e, y));
  return list_term(e, joined);
}

//===- All of them --------------------------------------------------------------------------===//

static Term connect(Expansion *e, bool is_or, Term x, Term y) {
  double known = 0;
  if (match_number(x, &known))
    return (known != 0) == is_or ? x : y;
  if (match_number(y, &known))
    return (known != 0) == is_or ? y : x;
  return build_torch_op(e, is_or ? "aten.__or__.bool" : "aten.__and__.bool", TERMS(x, y));
}

Term apply_unary(Expansion *e, const char *symbol, Term x) {
  double known = 0;
  if (is_tensor_term(x))
    return call_op(e, is(symbol, "-") ? "neg" : "bitwise_not", TERMS(x));
  if (is(symbol, "-"))
    return apply_binary(e, "*", x, int_term(-1));
  if (is_bool_term(x) && !match_number(x, &known))
    return apply_binary(e, "==", x, int_term(0));
  return bool_term(e, !term_truth(e, x));
}

Term apply_binary(Expansion *e, const char *symbol, Term x, Term y) {
  if (is(symbol, "is") || is(symbol, "is not"))
    return bool_term(e, (x.item.kind == ITEM_NONE) == is(symbol, "is"));
  if (is(symbol, "in"))
    return is_among(e, x, term_elements(e, y));
  if (is(symbol, "not in"))
    return apply_unary(e, "not", is_among(e, x, term_elements(e, y)));
  if (is(symbol, "and") || is(symbol, "or"))
    return connect(e, is(symbol, "or"), x, y);
  const Operator *op = operators;
  while (!is(op->symbol, symbol))
    op++;
  if (is_tensor_term(x) || is_tensor_term(y))
    return on_tensors(e, op, x, y);
  return is_number_term(x) && is_number_term(y) ? on_numbers(e, op, x, y)
                                                : on_others(e, symbol, x, y);
}
