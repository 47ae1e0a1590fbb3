// Arithmetic on sizes, and their translation to index values.
#include "Conversion/Builders/SymbolicSize.h"

#include <inttypes.h>
#include <math.h>

static const Range any_integer = {INT64_MIN, INT64_MAX};
static const Range any_dim = {0, MAX_ELEMENTS};

Size size_of(Builder *b, MlirValue integer) {
  int64_t number = 0;
  if (constant_int(integer, &number))
    return fixed(number);
  return intern_atom(b, (SizeAtom){ATOM_VALUE, integer, .range = any_integer, .is_data = true});
}

Size size_of_dim(Builder *b, MlirValue tensor, int dim) {
  int64_t size = shape_of(b, tensor).at[dim];
  if (size != DYNAMIC)
    return fixed(size);
  return intern_atom(b, (SizeAtom){ATOM_DIM, tensor, .rhs = fixed(dim), .range = any_dim});
}

const char *size_text(Builder *b, Size x) {
  return is_fixed(x) ? format(b, "%" PRId64, x.constant) : "?";
}

//===- Arithmetic ---------------------------------------------------------------------------===//

Size size_plus(Builder *b, Size x, int64_t y) { return size_add(b, x, fixed(y)); }
Size size_times(Builder *b, Size x, int64_t y) { return size_mul(b, x, fixed(y)); }

static Size unexpanded(Builder *b, AtomKind kind, Size x, Size y, Range range) {
  return intern_atom(b, (SizeAtom){kind, .lhs = x, .rhs = y, .range = range});
}

// x + y or x - y, unless a coefficient overflows.
static bool combine(Builder *b, AtomKind kind, Size x, Size y, Size *sum) {
  int64_t constant = 0;
  if (kind == ATOM_SUM ? __builtin_add_overflow(x.constant, y.constant, &constant)
                       : __builtin_sub_overflow(x.constant, y.constant, &constant))
    return false;
  *sum = x;
  if (y.symbolic) {
    SizeTerms terms = terms_of(b, (Size){0, x.symbolic});
    for (int i = 0; i < y.symbolic->terms.count; i++) {
      SizeTerm term;
      if (!multiply_terms(y.symbolic->terms.at[i], (SizeTerm){kind == ATOM_SUM ? 1 : -1}, &term))
        return false;
      PUSH(b, terms, term);
    }
    if (!collect_terms(b, terms, sum))
      return false;
  }
  sum->constant = constant;
  return true;
}

static Size add_or_subtract(Builder *b, AtomKind kind, Size x, Size y) {
  Size sum;
  if (combine(b, kind, x, y, &sum))
    return sum.symbolic && sum.symbolic->terms.count > MAX_SUMMED_TERMS ? as_opaque(b, sum) : sum;
  Range added = kind == ATOM_SUM ? range_of(y) : (Range){-range_of(y).high, -range_of(y).low};
  return unexpanded(b, kind, x, y, add_ranges(range_of(x), added));
}

Size size_add(Builder *b, Size x, Size y) { return add_or_subtract(b, ATOM_SUM, x, y); }
Size size_sub(Builder *b, Size x, Size y) { return add_or_subtract(b, ATOM_DIFFERENCE, x, y); }

Size size_mul(Builder *b, Size x, Size y) {
  int64_t known = 0;
  if (is_fixed(x) && is_fixed(y) && !__builtin_mul_overflow(x.constant, y.constant, &known))
    return fixed(known);
  SizeTerms lhs = terms_of(b, x);
  SizeTerms rhs = terms_of(b, y);
  SizeTerms products = {0};
  bool small = is_fixed(x) || is_fixed(y) || lhs.count * rhs.count <= MAX_TERMS;
  for (int i = 0; small && i < lhs.count * rhs.count; i++) {
    SizeTerm product;
    small = multiply_terms(lhs.at[i / rhs.count], rhs.at[i % rhs.count], &product);
    PUSH(b, products, product);
  }
  Size product;
  if (small && collect_terms(b, products, &product))
    return product;
  return unexpanded(b, ATOM_PRODUCT, x, y, multiply_ranges(range_of(x), range_of(y)));
}

// Long division, which says whether it left no remainder.
static bool divide_exactly(Builder *b, Size x, Size y, Size *quotient) {
  SizeTerm divisor = terms_of(b, y).at[0];
  *quotient = fixed(0);
  for (int steps = 0; steps < MAX_TERMS && !size_is(x, 0); steps++) {
    SizeTerm term;
    if (!divide_terms(terms_of(b, x).at[0], divisor, &term))
      return false;
    Size part = term_size(b, term);
    if (!combine(b, ATOM_SUM, *quotient, part, quotient) ||
        !combine(b, ATOM_DIFFERENCE, x, size_mul(b, part, y), &x))
      return false;
  }
  return size_is(x, 0);
}

static Size quotient_atom(Builder *b, Size x, Size y) {
  Range divisor = range_of(y);
  Range range = range_of(x);
  if (is_fixed(y) && y.constant > 0)
    range = (Range){floorl(range.low / divisor.low), floorl(range.high / divisor.low)};
  else if (divisor.low >= 0)
    range = (Range){fminl(range.low, 0), fmaxl(range.high, 0)};
  else
    range = multiply_ranges(range, (Range){-1, 1});
  if (range.low == range.high && fits_int64(range))
    return fixed((int64_t)range.low);
  return unexpanded(b, ATOM_QUOTIENT, x, y, range);
}

// Takes out the terms that `y` divides, so that `(4n + m + 3) / 2` is `2n + 1 + (m + 1) / 2`.
static Size divide_by_positive(Builder *b, Size x, int64_t y) {
  int64_t excess = x.constant % y;
  Size whole = fixed(x.constant / y - (excess < 0));
  if (is_fixed(x))
    return whole;
  SizeTerms divided = {0};
  SizeTerms rest = {0};
  PUSH(b, rest, (SizeTerm){excess < 0 ? excess + y : excess});
  for (int i = 0; i < x.symbolic->terms.count; i++) {
    SizeTerm term;
    if (divide_terms(x.symbolic->terms.at[i], (SizeTerm){y}, &term))
      PUSH(b, divided, term);
    else
      PUSH(b, rest, x.symbolic->terms.at[i]);
  }
  Size remaining = sum_of(b, rest);
  if (fits_int64(range_of(x)) && !fits_int64(range_of(remaining)))
    return quotient_atom(b, x, fixed(y));
  whole = size_add(b, whole, sum_of(b, divided));
  return size_add(b, whole, quotient_atom(b, remaining, fixed(y)));
}

Size size_div(Builder *b, Size x, Size y) {
  if (size_is(y, 0))
    return y;
  if (is_fixed(y) && y.constant > 0)
    return divide_by_positive(b, x, y.constant);
  if (is_fixed(x) && is_fixed(y) && y.constant < -1)
    return fixed((x.constant / y.constant) - (x.constant % y.constant > 0));
  if (is_fixed(y) && y.constant != INT64_MIN)
    return divide_by_positive(b, size_times(b, x, -1), -y.constant);
  Size quotient;
  return divide_exactly(b, x, y, &quotient) ? quotient : quotient_atom(b, x, y);
}

Size size_ceil_div(Builder *b, Size x, Size y) {
  if (surely(b, y, GT, fixed(0)))
    return size_plus(b, size_div(b, size_plus(b, x, -1), y), 1);
  return size_times(b, size_div(b, size_times(b, x, -1), y), -1);
}

Size size_mod(Builder *b, Size x, Size y) {
  return size_sub(b, x, size_mul(b, size_div(b, x, y), y));
}

static Size extremum(Builder *b, AtomKind kind, Size x, Size y) {
  Relation wins = kind == ATOM_MIN ? LE : GE;
  if (surely(b, x, wins, y))
    return x;
  if (surely(b, y, wins, x))
    return y;
  long double (*pick)(long double, long double) = kind == ATOM_MIN ? fminl : fmaxl;
  Range range = {pick(range_of(x).low, range_of(y).low), pick(range_of(x).high, range_of(y).high)};
  return is_fixed(x) ? unexpanded(b, kind, y, x, range) : unexpanded(b, kind, x, y, range);
}

Size size_min(Builder *b, Size x, Size y) { return extremum(b, ATOM_MIN, x, y); }
Size size_max(Builder *b, Size x, Size y) { return extremum(b, ATOM_MAX, x, y); }

Size size_select(Builder *b, MlirValue condition, Size x, Size y) {
  int64_t known = 0;
  if (constant_int(condition, &known) || same_size(x, y))
    return known ? x : y;
  MlirValue if_true = size_value(b, x);
  MlirValue chosen = s_select(b, condition, if_true, size_value(b, y));
  Range range = {fminl(range_of(x).low, range_of(y).low),
                 fmaxl(range_of(x).high, range_of(y).high)};
  return intern_atom(b, (SizeAtom){ATOM_VALUE, chosen, .range = range,
                                   .is_data = depends_on_data(x) || depends_on_data(y)});
}

//===- Emission -----------------------------------------------------------------------------===//
// Each value is emitted once, in the outermost block that has its operands. The walk only moves
// forward, so the value dominates every later use.

MlirValue s_operation(Builder *b, AtomKind kind, MlirValue x, MlirValue y) {
  static MlirValue (*const operations[])(Builder *, MlirValue, MlirValue) = {
      [ATOM_SUM] = s_add,      [ATOM_DIFFERENCE] = s_sub, [ATOM_PRODUCT] = s_mul,
      [ATOM_QUOTIENT] = s_div, [ATOM_MIN] = s_min,        [ATOM_MAX] = s_max};
  return operations[kind](b, x, y);
}

static MlirValue emit_atom(Builder *b, const SizeAtom *atom) {
  if (atom->kind == ATOM_VALUE)
    return s_to_index(b, atom->source);
  if (atom->kind == ATOM_DIM)
    return build_value(b, "tensor.dim", index_type(b),
                       VALUES(atom->source, size_value(b, atom->rhs)));
  if (is_fixed(atom->lhs) && is_fixed(atom->rhs) && !fits_int64(atom->range))
    fail(b, "integer arithmetic on %s and %s overflows 64 bits", size_text(b, atom->lhs),
         size_text(b, atom->rhs));
  MlirValue x = size_value(b, atom->lhs);
  MlirValue y = size_value(b, atom->rhs);
  if (atom->kind == ATOM_QUOTIENT && !(range_of(atom->lhs).low >= 0 && range_of(atom->rhs).low > 0))
    return s_floor_quotient(b, x, y);
  return s_operation(b, atom->kind, x, y);
}

static MlirValue emit_size(Builder *b, Size x) {
  if (is_fixed(x))
    return s_index(b, x.constant);
  SizeTerms terms = terms_of(b, x);
  SizeTerm last = terms.at[--terms.count];
  Size head;
  Size tail;
  if (terms.count > 0) {
    head = sum_of(b, terms);
    tail = term_size(b, last);
  } else if (last.coefficient != 1) {
    tail = fixed(last.coefficient);
    last.coefficient = 1;
    head = term_size(b, last);
  } else if (last.degree > 1) {
    last.degree--;
    tail = atom_size(b, last.factors[last.degree]);
    head = term_size(b, last);
  } else {
    return emit_atom(b, last.factors[0]);
  }
  MlirValue lhs = size_value(b, head);
  MlirValue rhs = size_value(b, tail);
  return terms.count > 0 ? s_add(b, lhs, rhs) : s_mul(b, lhs, rhs);
}

MlirValue size_value(Builder *b, Size x) {
  SizeSum *sum = x.symbolic ? x.symbolic : &size_table(b)->no_terms;
  for (int i = 0; i < sum->emitted.count; i++)
    if (sum->emitted.at[i].constant == x.constant)
      return sum->emitted.at[i].value;
  Cursor saved = hoist_to(b, home_of(b, x));
  MlirValue value = emit_size(b, x);
  b->cursor = saved;
  PUSH(b, sum->emitted, (Emitted){x.constant, value});
  return value;
}

MlirValue s_size(Builder *b, Size x, Dtype dtype) {
  return s_from_index(b, size_value(b, x), dtype);
}
