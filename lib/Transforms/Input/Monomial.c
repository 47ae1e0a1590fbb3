// Evaluates arith ops on monomials. A tensor's size is never negative, and no product overflows.
#include "Transforms/Input/Monomial.h"
#include "Support/Scalar.h"

#include <mlir-c/BuiltinTypes.h>

enum { MAX_FACTORS = 16 };

typedef struct {
  size_t number;
  bool is_natural;
  const Monomial *equal; // in older atoms alone, from an assertion; or null
} Atom;

static Atom *atom_of(const SizeFacts *facts, MlirValue factor) {
  return map_get(&facts->atoms, factor.ptr);
}

static Monomial new_atom(Builder *b, SizeFacts *facts, MlirValue value, bool is_natural) {
  Atom *atom = NEW(b, Atom, 1);
  *atom = (Atom){facts->atoms.count, is_natural};
  map_put(b, &facts->atoms, value.ptr, atom);
  return (Monomial){1, COPY(b, VALUES(value))};
}

static bool is_number(Monomial x, int64_t number) {
  return !x.factors.count && x.coefficient == number;
}

static bool is_natural(const SizeFacts *facts, Monomial x) {
  for (int i = 0; i < x.factors.count; i++)
    if (!atom_of(facts, x.factors.at[i])->is_natural)
      return false;
  return x.coefficient >= 0;
}

bool same_monomial(Monomial x, Monomial y) {
  for (int i = 0; i < x.factors.count && i < y.factors.count; i++)
    if (!same_value(x.factors.at[i], y.factors.at[i]))
      return false;
  return x.coefficient == y.coefficient && x.factors.count == y.factors.count;
}

bool multiply_monomials(Builder *b, const SizeFacts *facts, Monomial *x, Monomial y) {
  Monomial product = {0};
  if (__builtin_mul_overflow(x->coefficient, y.coefficient, &product.coefficient) ||
      x->factors.count + y.factors.count > MAX_FACTORS)
    return false;
  for (int i = 0, j = 0; product.coefficient && (i < x->factors.count || j < y.factors.count);) {
    bool takes_x = j == y.factors.count ||
                   (i < x->factors.count && atom_of(facts, x->factors.at[i])->number <
                                                atom_of(facts, y.factors.at[j])->number);
    PUSH(b, product.factors, takes_x ? x->factors.at[i++] : y.factors.at[j++]);
  }
  *x = product;
  return true;
}

// Only if nothing is left over.
static bool divide(Builder *b, Monomial *x, Monomial y) {
  if (y.coefficient <= 0 || x->coefficient % y.coefficient)
    return false;
  Monomial quotient = {x->coefficient / y.coefficient};
  int used = 0;
  for (int i = 0; i < x->factors.count; i++)
    if (used < y.factors.count && same_value(x->factors.at[i], y.factors.at[used]))
      used++;
    else
      PUSH(b, quotient.factors, x->factors.at[i]);
  *x = quotient;
  return used == y.factors.count;
}

static bool add(Monomial *x, Monomial y, int64_t sign) {
  if (is_number(y, 0))
    return true;
  Monomial sum = y;
  bool are_alike = is_number(*x, 0) || same_monomial((Monomial){y.coefficient, x->factors}, y);
  if (!are_alike || __builtin_mul_overflow(y.coefficient, sign, &sum.coefficient) ||
      __builtin_add_overflow(sum.coefficient, x->coefficient, &sum.coefficient))
    return false;
  *x = sum.coefficient ? sum : (Monomial){0};
  return true;
}

enum { BELOW = 1, SAME = 2, ABOVE = 4 };

// How `x` may lie to `y`, as a set of those.
static unsigned possible_orders(const SizeFacts *facts, Monomial x, Monomial y) {
  if (same_monomial(x, y))
    return SAME;
  if (!x.factors.count && !y.factors.count)
    return x.coefficient < y.coefficient ? BELOW : ABOVE;
  if (!y.factors.count && y.coefficient <= 0 && is_natural(facts, x))
    return y.coefficient ? ABOVE : ABOVE | SAME;
  if (!x.factors.count && x.coefficient <= 0 && is_natural(facts, y))
    return x.coefficient ? BELOW : BELOW | SAME;
  return BELOW | SAME | ABOVE;
}

// Each of these leaves its result in `x[0]`, if that is a monomial.
static bool compare(const SizeFacts *facts, MlirOperation op, Monomial *x) {
  // By arith's predicates: eq, ne, slt, sle, sgt and sge.
  static const unsigned holds[] = {SAME, BELOW | ABOVE, BELOW, BELOW | SAME, ABOVE, ABOVE | SAME};
  int64_t predicate = attr_int(get_attr(op, "predicate"));
  unsigned orders = possible_orders(facts, x[0], x[1]);
  if (predicate >= COUNT(holds) || bit_width(type_of(operand(op, 0))) != 64)
    return false;
  x[0] = (Monomial){(orders & holds[predicate]) != 0};
  return !(orders & holds[predicate]) || !(orders & ~holds[predicate]);
}

static bool choose(const SizeFacts *facts, MlirOperation op, Monomial *x) {
  if (op_is(op, "arith.select")) {
    bool is_known = !x[0].factors.count || same_monomial(x[1], x[2]);
    x[0] = x[0].coefficient ? x[1] : x[2];
    return is_known;
  }
  unsigned orders = possible_orders(facts, x[0], x[1]);
  if (orders & (op_is(op, "arith.maxsi") ? BELOW : ABOVE))
    x[0] = x[1];
  return !(orders & BELOW) || !(orders & ABOVE);
}

static bool evaluate(Builder *b, const SizeFacts *facts, MlirOperation op, Monomial *x) {
  if (op_is(op, "arith.cmpi"))
    return compare(facts, op, x);
  if (op_is(op, "arith.select"))
    return choose(facts, op, x);
  if (bit_width(type_of(result(op, 0))) != 64)
    return false;
  if (is_listed(op, "arith.index_cast arith.extui"))
    return bit_width(type_of(operand(op, 0))) == 64 ||
           (op_is(op, "arith.extui") && !x[0].factors.count && x[0].coefficient >= 0);
  if (is_listed(op, "arith.maxsi arith.minsi"))
    return choose(facts, op, x);
  if (is_listed(op, "arith.addi arith.subi"))
    return add(&x[0], x[1], op_is(op, "arith.addi") ? 1 : -1);
  return op_is(op, "arith.muli") ? multiply_monomials(b, facts, &x[0], x[1])
                                 : divide(b, &x[0], x[1]);
}

static Monomial find_form(Builder *b, SizeFacts *facts, MlirValue value) {
  static const char known[] = "arith.addi arith.cmpi arith.divsi arith.extui arith.floordivsi "
                              "arith.index_cast arith.maxsi arith.minsi arith.muli arith.select "
                              "arith.subi";
  Monomial x[3] = {0};
  MlirOperation op = definer(value);
  if (constant_int(value, &x[0].coefficient))
    return x[0];
  if (!op.ptr || !is_listed(op, known))
    return new_atom(b, facts, value, op_is(op, "tensor.dim"));
  bool are_natural = is_listed(op, "arith.maxsi arith.minsi");
  for (int i = 0; i < operand_count(op); i++) {
    x[i] = monomial_of(b, facts, operand(op, i));
    are_natural &= is_natural(facts, x[i]);
  }
  return evaluate(b, facts, op, x) ? x[0] : new_atom(b, facts, value, are_natural);
}

static Monomial substitute(Builder *b, const SizeFacts *facts, Monomial x) {
  Monomial product = {x.coefficient};
  for (int i = 0; i < x.factors.count; i++) {
    const Monomial *equal = atom_of(facts, x.factors.at[i])->equal;
    Monomial factor = equal ? substitute(b, facts, *equal) : (Monomial){1, {&x.factors.at[i], 1}};
    if (!multiply_monomials(b, facts, &product, factor))
      return x;
  }
  return product;
}

Monomial monomial_of(Builder *b, SizeFacts *facts, MlirValue integer) {
  Monomial *form = map_get(&facts->forms, integer.ptr);
  if (!form) {
    form = NEW(b, Monomial, 1);
    *form = find_form(b, facts, integer);
    map_put(b, &facts->forms, integer.ptr, form);
  }
  return substitute(b, facts, *form);
}

MlirValue build_monomial(Builder *b, Monomial x, MlirType type) {
  MlirValue product = s_int(b, type, x.coefficient);
  for (int i = 0; i < x.factors.count; i++) {
    MlirValue factor = x.factors.at[i];
    if (!same_type(type_of(factor), type))
      factor = s_cast(b, "arith.index_cast", factor, type);
    product = s_mul(b, product, factor);
  }
  return product;
}

// The newest factor of the two gives way, if it stands alone.
void assume_equal(Builder *b, SizeFacts *facts, MlirValue x, MlirValue y) {
  Monomial *sides = NEW(b, Monomial, 2);
  sides[0] = monomial_of(b, facts, x);
  sides[1] = monomial_of(b, facts, y);
  for (int i = 0; i < 2; i++) {
    const Monomial *other = &sides[!i];
    if (sides[i].coefficient != 1 || sides[i].factors.count != 1 || !other->factors.count)
      continue;
    Atom *atom = atom_of(facts, sides[i].factors.at[0]);
    if (atom->number > atom_of(facts, other->factors.at[other->factors.count - 1])->number)
      atom->equal = other;
  }
}
