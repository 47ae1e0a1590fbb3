// Keeps sizes in normal form, and knows the range of each.
#include "Conversion/Builders/SymbolicSize.h"

#include <math.h>
#include <stdlib.h>

void begin_sizes(Builder *b, MlirBlock entry) {
  b->state = NEW(b, SizeTable, 1);
  size_table(b)->entry = entry;
}

//===- Blocks -------------------------------------------------------------------------------===//

bool encloses(MlirBlock outer, MlirBlock inner) {
  while (inner.ptr && inner.ptr != outer.ptr)
    inner = mlirOperationGetBlock(mlirBlockGetParentOperation(inner));
  return inner.ptr != NULL;
}

Cursor hoist_to(Builder *b, MlirBlock block) {
  Cursor saved = b->cursor;
  if (!encloses(block, saved.block))
    fail(b, "internal error: a value is used outside the region that defines it");
  while (b->cursor.block.ptr != block.ptr) {
    MlirOperation parent = mlirBlockGetParentOperation(b->cursor.block);
    b->cursor = (Cursor){mlirOperationGetBlock(parent), parent};
  }
  return saved;
}

static MlirBlock inner_block(MlirBlock x, MlirBlock y) { return encloses(x, y) ? y : x; }

MlirBlock home_of(Builder *b, Size x) {
  return x.symbolic ? x.symbolic->home : size_table(b)->entry;
}

//===- Atoms --------------------------------------------------------------------------------===//

bool depends_on_data(Size x) { return x.symbolic && x.symbolic->is_data; }

static int depth_of(Size x) { return x.symbolic ? x.symbolic->depth : 0; }

SizeAtom *leading_atom(Size x, Size y) {
  SizeAtom *first = (is_fixed(x) ? y : x).symbolic->terms.at[0].factors[0];
  SizeAtom *second = (is_fixed(y) ? x : y).symbolic->terms.at[0].factors[0];
  return first->id > second->id ? first : second;
}

static SizeAtoms *atoms_like(Builder *b, SizeAtom atom) {
  if (!atom.source.ptr && is_fixed(atom.lhs) && is_fixed(atom.rhs))
    return &size_table(b)->huge;
  if (!atom.source.ptr)
    return &leading_atom(atom.lhs, atom.rhs)->atoms;
  Map *sources = &size_table(b)->sources;
  if (!map_get(sources, atom.source.ptr))
    map_put(b, sources, atom.source.ptr, NEW(b, SizeAtoms, 1));
  return map_get(sources, atom.source.ptr);
}

static SizeAtom *find_atom(Builder *b, SizeAtom atom) {
  SizeAtoms *atoms = atoms_like(b, atom);
  for (int i = 0; i < atoms->count; i++) {
    SizeAtom *known = atoms->at[i];
    if (known->kind == atom.kind && same_value(known->source, atom.source) &&
        same_size(known->lhs, atom.lhs) && same_size(known->rhs, atom.rhs))
      return known;
  }
  SizeAtom *fresh = NEW(b, SizeAtom, 1);
  *fresh = atom;
  fresh->id = size_table(b)->atom_count++;
  fresh->depth = depth_of(depth_of(atom.lhs) > depth_of(atom.rhs) ? atom.lhs : atom.rhs);
  fresh->is_data |= depends_on_data(atom.lhs) || depends_on_data(atom.rhs);
  fresh->home = atom.source.ptr ? block_of(atom.source)
                                : inner_block(home_of(b, atom.lhs), home_of(b, atom.rhs));
  if (atom.source.ptr)
    fresh->range = (Range){fmaxl(atom.range.low, INT64_MIN), fminl(atom.range.high, INT64_MAX)};
  PUSH(b, *atoms, fresh);
  return fresh;
}

Size term_size(Builder *b, SizeTerm term) { return sum_of(b, LITERAL(SizeTerms, SizeTerm, term)); }
Size atom_size(Builder *b, SizeAtom *atom) { return term_size(b, (SizeTerm){1, 1, {atom}}); }

Size intern_atom(Builder *b, SizeAtom atom) {
  Size size = atom_size(b, find_atom(b, atom));
  return depth_of(size) > MAX_ATOM_DEPTH ? as_opaque(b, size) : size;
}

Size as_opaque(Builder *b, Size x) {
  require_no_overflow(b, x);
  return intern_atom(b, (SizeAtom){ATOM_VALUE, size_value(b, x), .range = range_of(x),
                                   .is_data = depends_on_data(x)});
}

SizeAtom *lone_atom(Size x) {
  if (is_fixed(x) || x.symbolic->terms.count != 1)
    return NULL;
  SizeTerm term = x.symbolic->terms.at[0];
  return term.coefficient == 1 && term.degree == 1 ? term.factors[0] : NULL;
}

//===- Terms --------------------------------------------------------------------------------===//

// By degree and then by factors, which is an order that long division can use.
static int compare_terms(const void *lhs, const void *rhs) {
  const SizeTerm *x = lhs;
  const SizeTerm *y = rhs;
  if (x->degree != y->degree)
    return y->degree - x->degree;
  for (int i = 0; i < x->degree; i++)
    if (x->factors[i] != y->factors[i])
      return y->factors[i]->id - x->factors[i]->id;
  return 0;
}

bool multiply_terms(SizeTerm x, SizeTerm y, SizeTerm *product) {
  *product = (SizeTerm){0};
  if (x.degree + y.degree > MAX_DEGREE ||
      __builtin_mul_overflow(x.coefficient, y.coefficient, &product->coefficient))
    return false;
  for (int i = 0, j = 0; i < x.degree || j < y.degree;) {
    bool from_x = j == y.degree || (i < x.degree && x.factors[i]->id > y.factors[j]->id);
    product->factors[product->degree++] = from_x ? x.factors[i++] : y.factors[j++];
  }
  return true;
}

bool divide_terms(SizeTerm x, SizeTerm y, SizeTerm *quotient) {
  if (y.coefficient == 0 || x.coefficient == INT64_MIN || x.coefficient % y.coefficient != 0)
    return false;
  *quotient = (SizeTerm){x.coefficient / y.coefficient};
  int cancelled = 0;
  for (int i = 0; i < x.degree; i++)
    if (cancelled < y.degree && x.factors[i] == y.factors[cancelled])
      cancelled++;
    else
      quotient->factors[quotient->degree++] = x.factors[i];
  return cancelled == y.degree;
}

SizeTerms terms_of(Builder *b, Size x) {
  SizeTerms terms = {0};
  if (x.symbolic)
    APPEND(b, terms, x.symbolic->terms);
  if (x.constant)
    PUSH(b, terms, (SizeTerm){x.constant});
  return terms;
}

static bool same_terms(SizeTerms x, SizeTerms y) {
  if (x.count != y.count)
    return false;
  for (int i = 0; i < x.count; i++)
    if (x.at[i].coefficient != y.at[i].coefficient || compare_terms(&x.at[i], &y.at[i]) != 0)
      return false;
  return true;
}

static SizeSum *intern_sum(Builder *b, SizeTerms terms) {
  SizeAtom *leader = terms.at[0].factors[0];
  for (int i = 0; i < leader->sums.count; i++)
    if (same_terms(leader->sums.at[i]->terms, terms))
      return leader->sums.at[i];
  SizeSum *sum = NEW(b, SizeSum, 1);
  *sum = (SizeSum){terms, .home = size_table(b)->entry};
  for (int t = 0; t < terms.count; t++)
    for (int f = 0; f < terms.at[t].degree; f++) {
      const SizeAtom *atom = terms.at[t].factors[f];
      sum->is_data |= atom->is_data;
      sum->depth = atom->depth < sum->depth ? sum->depth : atom->depth + 1;
      sum->home = inner_block(sum->home, atom->home);
    }
  PUSH(b, leader->sums, sum);
  return sum;
}

bool collect_terms(Builder *b, SizeTerms terms, Size *sum) {
  if (terms.count > 1)
    qsort(terms.at, (size_t)terms.count, sizeof(SizeTerm), compare_terms);
  Size total = {0};
  SizeTerms merged = {0};
  for (int i = 0; i < terms.count;) {
    SizeTerm term = terms.at[i++];
    for (; i < terms.count && compare_terms(&term, &terms.at[i]) == 0; i++)
      if (__builtin_add_overflow(term.coefficient, terms.at[i].coefficient, &term.coefficient))
        return false;
    if (term.degree == 0)
      total.constant = term.coefficient;
    else if (term.coefficient != 0)
      PUSH(b, merged, term);
  }
  if (merged.count)
    total.symbolic = intern_sum(b, merged);
  *sum = total;
  return true;
}

Size sum_of(Builder *b, SizeTerms terms) {
  Size sum = {0};
  collect_terms(b, terms, &sum);
  return sum;
}

//===- Ranges -------------------------------------------------------------------------------===//

bool fits_int64(Range x) { return x.low >= INT64_MIN && x.high <= INT64_MAX; }

// From 2**64 on, a long double skips integers.
static Range rounded_outward(long double low, long double high) {
  const long double limit = 0x1p64L;
  return (Range){low <= -limit ? -INFINITY : fminl(low, limit - 1),
                 high >= limit ? INFINITY : fmaxl(high, 1 - limit)};
}

Range add_ranges(Range x, Range y) { return rounded_outward(x.low + y.low, x.high + y.high); }

static long double multiply_bounds(long double x, long double y) {
  return x == 0 || y == 0 ? 0 : x * y;
}

Range multiply_ranges(Range x, Range y) {
  const long double corners[] = {multiply_bounds(x.low, y.low), multiply_bounds(x.low, y.high),
                                 multiply_bounds(x.high, y.low), multiply_bounds(x.high, y.high)};
  Range range = {corners[0], corners[0]};
  for (int i = 1; i < COUNT(corners); i++)
    range = (Range){fminl(range.low, corners[i]), fmaxl(range.high, corners[i])};
  return rounded_outward(range.low, range.high);
}

Range range_of(Size x) {
  Range total = {x.constant, x.constant};
  for (int t = 0; x.symbolic && t < x.symbolic->terms.count; t++) {
    const SizeTerm *term = &x.symbolic->terms.at[t];
    Range product = {term->coefficient, term->coefficient};
    for (int f = 0; f < term->degree; f++)
      product = multiply_ranges(product, term->factors[f]->range);
    total = add_ranges(total, product);
  }
  return total;
}
