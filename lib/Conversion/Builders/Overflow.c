// Checks at run time that a size's 64-bit value is the true integer.
//
// A value that has wrapped is off by a multiple of 2**64, which the same sum in f64 shows.
#include "Conversion/Builders/SymbolicSize.h"

static const char overflows[] = "integer arithmetic overflows 64 bits";

static MlirValue distance(Builder *b, MlirValue wrapped, MlirValue estimate) {
  return s_abs(b, s_sub(b, estimate, s_from_index(b, wrapped, DTYPE_F64)));
}

void require_near(Builder *b, MlirValue wrapped, MlirValue estimate) {
  require_true(b, s_is(b, distance(b, wrapped, estimate), LT, 0x1p63), overflows);
}

static void check_atom(Builder *b, SizeAtom *atom) {
  if (atom->source.ptr)
    return;
  require_no_overflow(b, atom->lhs);
  require_no_overflow(b, atom->rhs);
  if (fits_int64(atom->range) || atom->kind == ATOM_MIN || atom->kind == ATOM_MAX)
    return;
  MlirValue x = s_size(b, atom->lhs, DTYPE_F64);
  MlirValue y = s_size(b, atom->rhs, DTYPE_F64);
  if (atom->kind == ATOM_QUOTIENT) // a divisor of 0 is another check's business
    y = s_unless(b, s_is(b, y, EQ, 0), 0x1p64, y);
  MlirValue estimate = s_operation(b, atom->kind, x, y);
  require_near(b, size_value(b, atom_size(b, atom)), estimate);
}

// Terms may cancel, so the estimate's own error is bounded by their magnitudes.
static void check_sum(Builder *b, Size x) {
  MlirValue estimate = s_float(b, f64_type(b), (double)x.constant);
  MlirValue magnitude = s_like(b, estimate, 0);
  for (int t = 0; t < x.symbolic->terms.count; t++) {
    const SizeTerm *term = &x.symbolic->terms.at[t];
    MlirValue product = s_like(b, estimate, (double)term->coefficient);
    for (int f = 0; f < term->degree; f++)
      product = s_mul(b, product, s_size(b, atom_size(b, term->factors[f]), DTYPE_F64));
    estimate = s_add(b, estimate, product);
    magnitude = s_add(b, magnitude, s_abs(b, product));
  }
  MlirValue gap = distance(b, size_value(b, x), estimate);
  require_true(b, s_is(b, s_add(b, gap, s_times(b, magnitude, 0x1p-40)), LT, 0x1p63), overflows);
}

static bool is_checked(Builder *b, Size x) {
  for (int i = 0; i < x.symbolic->checked.count; i++)
    if (x.symbolic->checked.at[i].constant == x.constant &&
        encloses(x.symbolic->checked.at[i].block, b->cursor.block))
      return true;
  return false;
}

void require_no_overflow(Builder *b, Size x) {
  if (is_fixed(x) || is_checked(b, x))
    return;
  if (lone_atom(x) && x.constant == 0) {
    check_atom(b, lone_atom(x));
  } else {
    for (int t = 0; t < x.symbolic->terms.count; t++)
      for (int f = 0; f < x.symbolic->terms.at[t].degree; f++)
        require_no_overflow(b, atom_size(b, x.symbolic->terms.at[t].factors[f]));
    if (!fits_int64(range_of(x)))
      check_sum(b, x);
  }
  PUSH(b, x.symbolic->checked, (Checked){x.constant, b->cursor.block});
}
