// Proves relations between sizes, and checks at run time those that it cannot prove.
#include "Conversion/Builders/SymbolicSize.h"
#include "Support/Control.h"

#include <math.h>

static const Relation opposite[] = {[EQ] = NE, [NE] = EQ, [LT] = GE,
                                    [LE] = GT, [GT] = LE, [GE] = LT};

// The least that `y - x` can be. The constants stay apart, since they may be as large as INT64_MAX.
static long double least_gap(Builder *b, Size x, Size y) {
  Size symbolic = size_sub(b, (Size){0, y.symbolic}, (Size){0, x.symbolic});
  return range_of(symbolic).low + ((long double)y.constant - x.constant);
}

// A minimum is at most either of its operands, and a maximum at least either.
static bool surely_below(Builder *b, Size x, Size y, int margin) {
  if (least_gap(b, x, y) >= margin)
    return true;
  const SizeAtom *low = lone_atom(x);
  const SizeAtom *high = lone_atom(y);
  if (low && low->kind == ATOM_MIN)
    return fmaxl(least_gap(b, low->lhs, y), least_gap(b, low->rhs, y)) - x.constant >= margin;
  if (high && high->kind == ATOM_MAX)
    return fmaxl(least_gap(b, x, high->lhs), least_gap(b, x, high->rhs)) + y.constant >= margin;
  return false;
}

static bool was_checked(Builder *b, Size x, Relation relation, Size y) {
  if (is_fixed(x) && is_fixed(y))
    return false;
  const SizeAtom *leader = leading_atom(x, y);
  for (int i = 0; i < leader->facts.count; i++) {
    const Fact *fact = &leader->facts.at[i];
    bool straight = same_size(fact->x, x) && same_size(fact->y, y);
    bool swapped = relation <= NE && same_size(fact->x, y) && same_size(fact->y, x);
    if (fact->relation == relation && (straight || swapped) &&
        encloses(fact->block, b->cursor.block))
      return true;
  }
  return false;
}

bool surely(Builder *b, Size x, Relation relation, Size y) {
  switch (relation) {
  case EQ:
    return surely_below(b, x, y, 0) && surely_below(b, y, x, 0);
  case NE:
    return surely_below(b, x, y, 1) || surely_below(b, y, x, 1);
  case LT:
  case LE:
    return surely_below(b, x, y, relation == LT);
  default:
    return surely_below(b, y, x, relation == GT);
  }
}

MlirValue size_compare(Builder *b, Size x, Relation relation, Size y) {
  if (surely(b, x, relation, y) || was_checked(b, x, relation, y))
    return s_bool(b, true);
  if (surely(b, x, opposite[relation], y))
    return s_bool(b, false);
  MlirValue lhs = size_value(b, x);
  return s_compare(b, relation, lhs, size_value(b, y));
}

void require_true(Builder *b, MlirValue condition, const char *message) {
  build_assert(b, condition, b->subject ? format(b, "%s: %s", b->subject, message) : message);
}

// A check in an atom's own block holds wherever the atom is used from now on.
static void narrow_range(Builder *b, Size x, Relation relation, Size y) {
  SizeAtom *atom = lone_atom(x);
  if (!atom || !is_fixed(y) || atom->home.ptr != b->cursor.block.ptr)
    return;
  long double bound = (long double)y.constant - x.constant;
  if (relation == EQ || relation == GE || relation == GT)
    atom->range.low = fmaxl(atom->range.low, bound + (relation == GT));
  if (relation == EQ || relation == LE || relation == LT)
    atom->range.high = fminl(atom->range.high, bound - (relation == LT));
}

void require(Builder *b, Size x, Relation relation, Size y, const char *message) {
  static const char *const signs[] = {"==", "!=", "<", "<=", ">", ">="};
  if (surely(b, x, relation, y) || was_checked(b, x, relation, y))
    return;
  if (surely(b, x, opposite[relation], y))
    fail(b, "%s, but %s %s %s", message, size_text(b, x), signs[opposite[relation]],
         size_text(b, y));
  require_true(b, size_compare(b, x, relation, y), message);
  narrow_range(b, x, relation, y);
  SizeAtom *leader = leading_atom(x, y);
  PUSH(b, leader->facts, (Fact){x, y, relation, b->cursor.block});
}

Size require_equal(Builder *b, Size x, Size y, const char *message) {
  require(b, x, EQ, y, message);
  return is_fixed(y) ? y : x;
}
