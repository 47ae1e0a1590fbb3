// Sums, products and quotients of index expressions, kept in one canonical form.
#include "Target/Codegen/IndexExpr.h"
#include "Support/Integers.h"
#include "Support/Scalar.h"

#include <mlir-c/BuiltinTypes.h>
#include <stdlib.h>
#include <string.h>

Algebra *new_algebra(Builder *b) {
  Algebra *a = NEW(b, Algebra, 1);
  a->b = b;
  return a;
}

// Coefficients wrap, as the i64 arithmetic that they stand for does.
static int64_t wrapping_add(int64_t x, int64_t y) { return (int64_t)((uint64_t)x + (uint64_t)y); }
static int64_t wrapping_mul(int64_t x, int64_t y) { return (int64_t)((uint64_t)x * (uint64_t)y); }

static int id_of(const Atom *atom) { return atom ? atom->id : 0; }

static int compare_factors(const void *left, const void *right) {
  const Term *x = left;
  const Term *y = right;
  for (int i = 0; i < MAX_FACTORS; i++)
    if (x->factors[i] != y->factors[i])
      return id_of(x->factors[i]) - id_of(y->factors[i]);
  return 0;
}

const Index *from_terms(Algebra *a, Terms terms) {
  if (terms.count > 1)
    qsort(terms.at, (size_t)terms.count, sizeof(Term), compare_factors);
  int count = 0;
  uint64_t hash = 0;
  for (int i = 0; i < terms.count; i++) {
    Term term = terms.at[i];
    for (; i + 1 < terms.count && compare_factors(&term, &terms.at[i + 1]) == 0; i++)
      term.coefficient = wrapping_add(term.coefficient, terms.at[i + 1].coefficient);
    if (term.coefficient == 0)
      continue;
    terms.at[count++] = term;
    hash = (hash * 31 + (uint64_t)term.coefficient) * 31 + (uint64_t)id_of(term.factors[0]);
  }
  Index **bucket = &a->buckets[hash % INDEX_BUCKETS];
  for (Index *x = *bucket; x; x = x->next_in_bucket)
    if (x->terms.count == count &&
        (!count || memcmp(x->terms.at, terms.at, (size_t)count * sizeof(Term)) == 0))
      return x;
  Index *x = NEW(a->b, Index, 1);
  *x = (Index){{terms.at, count, 0}, .next_in_bucket = *bucket};
  return *bucket = x;
}

static const Index *from_term(Algebra *a, Term term) {
  Terms terms = {0};
  PUSH(a->b, terms, term);
  return from_terms(a, terms);
}

const Index *from_atom(Algebra *a, Atom atom) {
  Atom *stored = NEW(a->b, Atom, 1);
  *stored = atom;
  stored->id = ++a->atoms;
  return from_term(a, (Term){1, {stored}});
}

const Index *ix_constant(Algebra *a, int64_t value) { return from_term(a, (Term){value}); }

static const Index *variable(Algebra *a, MlirValue value, bool is_natural) {
  int64_t number = 0;
  if (constant_int(value, &number))
    return ix_constant(a, number);
  return from_atom(a, (Atom){.varies = mlirTypeIsAVector(type_of(value)),
                             .is_natural = is_natural,
                             .max = UNBOUNDED,
                             .value = value});
}

const Index *ix_unknown(Algebra *a, MlirValue value) { return variable(a, value, false); }
const Index *ix_natural(Algebra *a, MlirValue value) { return variable(a, value, true); }

static Atom *only_atom(const Index *x) {
  const Term *term = x->terms.at;
  return x->terms.count == 1 && term->coefficient == 1 && !term->factors[1] ? term->factors[0]
                                                                            : NULL;
}

const Index *ix_below(Algebra *a, const Index *x, const Index *bound) {
  (void)a;
  ((Index *)x)->bound = bound;
  Atom *atom = only_atom(x);
  if (atom && ix_static(bound) > 0 && ix_static(bound) <= atom->max)
    atom->max = ix_static(bound) - 1;
  return x;
}

int64_t ix_static(const Index *x) {
  if (x->terms.count == 0)
    return 0;
  return x->terms.count == 1 && !x->terms.at[0].factors[0] ? x->terms.at[0].coefficient : DYNAMIC;
}

// Adds two lower or two upper bounds. `unknown` is the one that says nothing.
static int64_t add_bounds(int64_t x, int64_t y, int64_t unknown) {
  int64_t sum = 0;
  return x == unknown || y == unknown || __builtin_add_overflow(x, y, &sum) ? unknown : sum;
}

void bounds_of(const Index *x, int64_t *min, int64_t *max) {
  *min = *max = 0;
  for (int i = 0; i < x->terms.count; i++) {
    const Term *term = &x->terms.at[i];
    int64_t extreme = term->coefficient;
    bool has_one_sign = true;
    for (int j = 0; j < MAX_FACTORS && term->factors[j]; j++) {
      has_one_sign &= term->factors[j]->is_natural;
      if (term->factors[j]->max == UNBOUNDED ||
          __builtin_mul_overflow(extreme, term->factors[j]->max, &extreme))
        extreme = term->coefficient > 0 ? UNBOUNDED : -UNBOUNDED;
    }
    bool is_constant = !term->factors[0];
    int64_t low = is_constant || extreme < 0 ? extreme : 0;
    int64_t high = is_constant || extreme > 0 ? extreme : 0;
    *min = add_bounds(*min, has_one_sign ? low : -UNBOUNDED, -UNBOUNDED);
    *max = add_bounds(*max, has_one_sign ? high : UNBOUNDED, UNBOUNDED);
  }
  if (!x->bound)
    return;
  *min = *min < 0 ? 0 : *min;
  if (ix_static(x->bound) > 0 && *max >= ix_static(x->bound))
    *max = ix_static(x->bound) - 1;
}

bool ix_is_natural(const Index *x) {
  int64_t min = 0;
  int64_t max = 0;
  bounds_of(x, &min, &max);
  return min >= 0;
}

//===- Sums and products ----------------------------------------------------------------------===//

static const Index *quotient_atom(Algebra *a, const Index *x, const Index *divisor) {
  for (Atom *atom = x->quotients; atom; atom = atom->next_quotient)
    if (atom->denominator == divisor)
      return from_term(a, (Term){1, {atom}});
  int64_t min = 0;
  int64_t max = 0;
  bounds_of(x, &min, &max);
  const Index *quotient = from_atom(
      a, (Atom){.kind = QUOTIENT,
                .varies = ix_varies(x) || ix_varies(divisor),
                .is_natural = min >= 0 || ix_static(divisor) != 1,
                .max = max != UNBOUNDED && ix_static(divisor) > 0 ? max / ix_static(divisor) : max,
                .numerator = x,
                .denominator = divisor,
                .next_quotient = x->quotients});
  ((Index *)x)->quotients = only_atom(quotient);
  return quotient;
}

// Turns an index expression that has grown too large into one atom. As a quotient by 1, it is built
// anew once its variables are bound to another function's values.
static const Index *frozen(Algebra *a, const Index *x) {
  return ix_static(x) != DYNAMIC ? x : quotient_atom(a, x, ix_constant(a, 1));
}

const Index *ix_add(Algebra *a, const Index *x, const Index *y) {
  Terms terms = {0};
  APPEND(a->b, terms, x->terms);
  APPEND(a->b, terms, y->terms);
  const Index *sum = from_terms(a, terms);
  return sum->terms.count > MAX_TERMS ? frozen(a, sum) : sum;
}

static bool multiply_terms(const Term *x, const Term *y, Term *product) {
  *product = (Term){wrapping_mul(x->coefficient, y->coefficient)};
  for (int i = 0, j = 0, n = 0;; n++) {
    Atom *left = i < MAX_FACTORS ? x->factors[i] : NULL;
    Atom *right = j < MAX_FACTORS ? y->factors[j] : NULL;
    if (!left && !right)
      return true;
    if (n == MAX_FACTORS)
      return false;
    bool takes_left = id_of(left) > id_of(right);
    product->factors[n] = takes_left ? left : right;
    i += takes_left;
    j += !takes_left;
  }
}

const Index *ix_mul(Algebra *a, const Index *x, const Index *y) {
  Terms terms = {0};
  for (int i = 0; i < x->terms.count; i++)
    for (int j = 0; j < y->terms.count; j++) {
      Term product;
      if (terms.count > MAX_TERMS || !multiply_terms(&x->terms.at[i], &y->terms.at[j], &product)) {
        x = frozen(a, x);
        return ix_mul(a, x, frozen(a, y));
      }
      PUSH(a->b, terms, product);
    }
  return from_terms(a, terms);
}

const Index *ix_offset(Algebra *a, const Index *x, int64_t offset) {
  return ix_add(a, x, ix_constant(a, offset));
}

const Index *ix_scale(Algebra *a, const Index *x, int64_t factor) {
  return ix_mul(a, x, ix_constant(a, factor));
}

const Index *ix_sub(Algebra *a, const Index *x, const Index *y) {
  return ix_add(a, x, ix_scale(a, y, -1));
}

const Index *ix_product(Algebra *a, Indices factors) {
  const Index *product = ix_constant(a, 1);
  for (int i = 0; i < factors.count; i++)
    product = ix_mul(a, product, factors.at[i]);
  return product;
}

//===- Quotients ------------------------------------------------------------------------------===//

static bool divide_term(const Term *x, const Term *divisor, Term *quotient) {
  if (x->coefficient % divisor->coefficient)
    return false;
  *quotient = (Term){x->coefficient / divisor->coefficient};
  int matched = 0;
  for (int i = 0, n = 0; i < MAX_FACTORS && x->factors[i]; i++)
    if (x->factors[i] == divisor->factors[matched])
      matched++;
    else
      quotient->factors[n++] = x->factors[i];
  return matched == MAX_FACTORS || !divisor->factors[matched];
}

// Writes x as divisor * whole + rest, with all that the divisor goes into in `whole`.
static const Index *extract_multiples(Algebra *a, const Index *x, const Term *divisor,
                                      const Index **rest) {
  Terms whole = {0};
  Terms left = {0};
  for (int i = 0; i < x->terms.count; i++) {
    Term term = x->terms.at[i];
    Term quotient;
    if (!term.factors[0] && !divisor->factors[0]) {
      int64_t remainder = term.coefficient % divisor->coefficient;
      remainder += remainder < 0 ? divisor->coefficient : 0;
      PUSH(a->b, left, (Term){remainder});
      term.coefficient = wrapping_add(term.coefficient, -remainder);
    }
    if (divide_term(&term, divisor, &quotient))
      PUSH(a->b, whole, quotient);
    else
      PUSH(a->b, left, term);
  }
  *rest = from_terms(a, left);
  return from_terms(a, whole);
}

bool ix_is_below(const Index *x, const Index *bound) {
  int64_t min = 0;
  int64_t max = 0;
  bounds_of(x, &min, &max);
  return x->bound == bound || x->terms.count == 0 || (min >= 0 && max < ix_static(bound));
}

const Index *whole_steps(Algebra *a, const Index *x, int64_t step) {
  const Index *rest = NULL;
  const Index *whole = extract_multiples(a, x, &(Term){step}, &rest);
  return ix_is_below(rest, ix_constant(a, step)) ? whole : NULL;
}

// (8 * v + lane) / 64 is v / 8, which is the same in every lane.
static const Index *cancel_common_factor(Algebra *a, const Index *x, int64_t divisor) {
  for (int i = 0; i < x->terms.count; i++) {
    int64_t step = common_divisor(divisor, llabs(x->terms.at[i].coefficient % divisor));
    const Index *whole = step > 1 ? whole_steps(a, x, step) : NULL;
    if (whole)
      return ix_div(a, whole, ix_constant(a, divisor / step));
  }
  return NULL;
}

const Index *ix_div(Algebra *a, const Index *x, const Index *divisor) {
  int64_t known = ix_static(divisor);
  if (known == 1)
    return x;
  if (known == 0 || ix_is_below(x, divisor))
    return ix_constant(a, 0); // a size of zero leaves no element to ask for
  if (x == divisor)
    return ix_constant(a, 1);
  if (divisor->terms.count == 1 && divisor->terms.at[0].coefficient > 0) {
    const Index *rest = NULL;
    const Index *whole = extract_multiples(a, x, &divisor->terms.at[0], &rest);
    if (whole->terms.count && ix_is_natural(rest))
      return ix_add(a, whole, ix_div(a, rest, divisor));
  }
  const Index *cancelled = known > 0 ? cancel_common_factor(a, x, known) : NULL;
  if (cancelled)
    return cancelled;
  const Atom *inner = only_atom(x);
  if (inner && inner->kind == QUOTIENT)
    return ix_div(a, inner->numerator, ix_mul(a, inner->denominator, divisor));
  return quotient_atom(a, x, divisor);
}

const Index *ix_mod(Algebra *a, const Index *x, const Index *divisor) {
  const Index *quotient = ix_div(a, x, divisor);
  const Index *rest = ix_sub(a, x, ix_mul(a, quotient, divisor));
  // Without a quotient in it, the rest is an index expression that other code may use with other
  // bounds.
  const Atom *atom = only_atom(quotient);
  return atom && atom->numerator == x && atom->denominator == divisor ? ix_below(a, rest, divisor)
                                                                      : rest;
}

const Index *ix_div_up(Algebra *a, const Index *x, const Index *divisor) {
  return ix_div(a, ix_add(a, x, ix_offset(a, divisor, -1)), divisor);
}

const Index *ix_ceil_div(Algebra *a, const Index *x, int64_t divisor) {
  return ix_div_up(a, x, ix_constant(a, divisor));
}

const Index *ix_at_least(Algebra *a, const Index *x, int64_t least) {
  const int64_t beyond_any_size = INT64_C(1) << 57;
  return ix_div(a, ix_offset(a, x, beyond_any_size - least), ix_constant(a, beyond_any_size));
}

const Index *ix_min(Algebra *a, const Index *x, const Index *y) {
  MlirValue first = ix_value(a, x);
  return ix_natural(a, s_min(a->b, first, ix_value(a, y)));
}

const Index *ix_join(Algebra *a, Indices coordinates, Indices sizes) {
  const Index *position = ix_constant(a, 0);
  for (int i = 0; i < sizes.count; i++)
    position = ix_add(a, ix_mul(a, position, sizes.at[i]), coordinates.at[i]);
  return position;
}

Indices ix_split(Algebra *a, const Index *position, Indices sizes) {
  Indices coordinates = {NEW(a->b, const Index *, sizes.count), sizes.count, 0};
  int first = 0;
  while (first < sizes.count && ix_static(sizes.at[first]) == 1)
    coordinates.at[first++] = ix_constant(a, 0);
  for (int i = sizes.count - 1; i > first; i--) {
    coordinates.at[i] = ix_mod(a, position, sizes.at[i]);
    position = ix_div(a, position, sizes.at[i]);
  }
  if (first < sizes.count)
    coordinates.at[first] = position;
  return coordinates;
}

Indices ix_split_for_good(Algebra *a, const Index *position, Indices sizes) {
  Indices coordinates = ix_split(a, position, sizes);
  for (int i = 0; i < sizes.count; i++)
    if (coordinates.at[i]->terms.count > 1)
      coordinates.at[i] = ix_below(a, ix_natural(a, ix_value(a, coordinates.at[i])), sizes.at[i]);
  return coordinates;
}
