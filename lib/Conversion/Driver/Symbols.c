// Solves the symbols of torch.bind_symbolic_shape from the arguments' sizes, and checks the rest.
// Only arguments need this: every other size is computed from theirs.
#include "Conversion/Driver/Driver.h"

#include <mlir-c/AffineMap.h>
#include <mlir-c/BuiltinAttributes.h>

// One dim of an argument, and the expression that it must equal.
typedef struct {
  MlirOperation bind; // its operands after the first are the expression's symbols
  int dim;
  MlirAffineExpr expr;
  Size size;
  const char *name;
} Equation;

typedef LIST(Equation) Equations;

// A value to try for one symbol that is not solved yet.
typedef struct {
  MlirValue symbol;
  Size size;
} Guess;

static bool evaluate(Builder *b, Conversion *c, MlirOperation bind, MlirAffineExpr expr,
                     Guess guess, Size *size) {
  static const struct {
    bool (*matches)(MlirAffineExpr);
    Size (*apply)(Builder *, Size, Size);
  } operators[] = {{.matches = mlirAffineExprIsAAdd, .apply = size_add},
                   {.matches = mlirAffineExprIsAMul, .apply = size_mul},
                   {.matches = mlirAffineExprIsAMod, .apply = size_mod},
                   {.matches = mlirAffineExprIsAFloorDiv, .apply = size_div},
                   {.matches = mlirAffineExprIsACeilDiv, .apply = size_ceil_div}};
  if (mlirAffineExprIsAConstant(expr)) {
    *size = fixed(mlirAffineConstantExprGetValue(expr));
    return true;
  }
  if (mlirAffineExprIsASymbol(expr)) {
    MlirValue symbol = operand(bind, 1 + (int)mlirAffineSymbolExprGetPosition(expr));
    const Item *solved = map_get(&c->items, symbol.ptr);
    *size = solved ? solved->size : guess.size;
    return solved || same_value(symbol, guess.symbol);
  }
  for (int i = 0; i < COUNT(operators); i++) {
    Size x;
    Size y;
    if (operators[i].matches(expr) &&
        evaluate(b, c, bind, mlirAffineBinaryOpExprGetLHS(expr), guess, &x) &&
        evaluate(b, c, bind, mlirAffineBinaryOpExprGetRHS(expr), guess, &y)) {
      *size = operators[i].apply(b, x, y);
      return true;
    }
  }
  return false;
}

static void check_bound(Builder *b, const char *name, Size size, Relation relation, Size bound) {
  const char *side = relation == GE ? "least" : "most";
  require(b, size, relation, bound,
          format(b, "%s must be at %s %s", name, side, size_text(b, bound)));
}

// Solves `size = slope * symbol + offset`, if the equation has that form.
static void solve(Builder *b, Conversion *c, const Equation *e, MlirValue symbol) {
  Size offset;
  Size next;
  Size general;
  if (map_get(&c->items, symbol.ptr) || !op_is(definer(symbol), "torch.symbolic_int") ||
      !evaluate(b, c, e->bind, e->expr, (Guess){symbol, fixed(0)}, &offset) ||
      !evaluate(b, c, e->bind, e->expr, (Guess){symbol, fixed(1)}, &next) ||
      !evaluate(b, c, e->bind, e->expr, (Guess){symbol, e->size}, &general))
    return;
  Size slope = size_sub(b, next, offset);
  if (!is_fixed(slope) || slope.constant <= 0 ||
      !same_size(general, size_add(b, size_mul(b, slope, e->size), offset)))
    return;
  Item *solved = NEW(b, Item, 1);
  *solved = (Item){ITEM_INT, .size = size_div(b, size_sub(b, e->size, offset), slope)};
  map_put(b, &c->items, symbol.ptr, solved);

  const char *name =
      same_size(solved->size, e->size) ? e->name : format(b, "the root of %s", e->name);
  MlirOperation op = definer(symbol);
  check_bound(b, name, solved->size, GE, fixed(attr_int(get_attr(op, "min_val"))));
  check_bound(b, name, solved->size, LE, fixed(attr_int(get_attr(op, "max_val"))));
}

static const char *argument_name(Builder *b, MlirOperation function, MlirValue argument) {
  int position = (int)mlirBlockArgumentGetArgNumber(argument);
  MlirAttribute name = get_signature_attr(function, "arg_attrs", position, "tallow.name");
  return name.ptr && mlirAttributeIsAString(name) ? attr_string(name)
                                                  : format(b, "argument %d", position);
}

static void add_equations(Builder *b, Conversion *c, MlirOperation function, MlirOperation bind,
                          Equations *equations) {
  MlirValue argument = operand(bind, 0);
  Shape shape = item_of(b, c, argument).tensor.shape;
  MlirAffineMap map = mlirAffineMapAttrGetValue(get_attr(bind, "shape_expressions"));
  if (mlirAffineMapGetNumResults(map) != shape.rank ||
      mlirAffineMapGetNumSymbols(map) >= operand_count(bind))
    fail(b, "a symbolic shape must have an expression for each dim, and a value for each symbol");
  for (int d = 0; d < shape.rank; d++) {
    const char *name = format(b, "dim %d of %s", d, argument_name(b, function, argument));
    PUSH(b, *equations, (Equation){bind, d, mlirAffineMapGetResult(map, d), shape.at[d], name});
  }
}

// Checks the size, and replaces it by the expression, which other arguments share.
static void tie(Builder *b, Conversion *c, const Equation *e) {
  Size expected;
  if (!evaluate(b, c, e->bind, e->expr, (Guess){0}, &expected))
    return;
  Item *item = map_get(&c->items, operand(e->bind, 0).ptr);
  Shape shape = item->tensor.shape;
  shape.at[e->dim] = require_equal(b, expected, e->size,
                                   format(b, "%s must agree with its symbolic size", e->name));
  item->tensor = t_with_shape(b, item->tensor, shape);
}

void bind_symbols(Builder *b, Conversion *c, MlirOperation function) {
  Ops ops = ops_in(b, body_of(function));
  Equations equations = {0};
  for (int i = 0; i < ops.count; i++)
    if (op_is(ops.at[i], "torch.bind_symbolic_shape") && !definer(operand(ops.at[i], 0)).ptr)
      add_equations(b, c, function, ops.at[i], &equations);

  // A dim that is just a symbol goes first, since that needs no division.
  for (int derived = 0; derived < 2; derived++)
    for (const Equation *e = equations.at; e != equations.at + equations.count; e++)
      for (int i = 1; i < operand_count(e->bind); i++)
        if (derived || mlirAffineExprIsASymbol(e->expr))
          solve(b, c, e, operand(e->bind, i));
  for (int i = 0; i < equations.count; i++)
    tie(b, c, &equations.at[i]);
}
