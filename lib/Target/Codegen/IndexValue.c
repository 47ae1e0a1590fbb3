// Builds the arithmetic for an index expression, and compares index expressions lane by lane.
#include "Support/Integers.h"
#include "Support/Scalar.h"
#include "Target/Codegen/IndexExpr.h"
#include "Target/Codegen/Vectors.h"

#include <mlir-c/BuiltinAttributes.h>

const Index *ix_lane(Algebra *a, int lanes) {
  int64_t *numbers = NEW(a->b, int64_t, lanes);
  for (int i = 0; i < lanes; i++)
    numbers[i] = i;
  MlirType type = vector_type(lanes, int_type(a->b, 64));
  MlirValue value =
      build_value_with(a->b, "arith.constant", type, (Values){0},
                       ATTRS({"value", mlirDenseElementsAttrInt64Get(type, lanes, numbers)}));
  return from_atom(
      a,
      (Atom){.kind = LANE, .varies = true, .is_natural = true, .max = lanes - 1, .value = value});
}

static bool term_varies(const Term *term) {
  for (int i = 0; i < MAX_FACTORS && term->factors[i]; i++)
    if (term->factors[i]->varies)
      return true;
  return false;
}

bool ix_varies(const Index *x) {
  for (int i = 0; i < x->terms.count; i++)
    if (term_varies(&x->terms.at[i]))
      return true;
  return false;
}

static const Atom *lane_term(const Term *term) {
  const Atom *atom = term->factors[0];
  return atom && atom->kind == LANE && !term->factors[1] ? atom : NULL;
}

const Index *ix_first_lane(Algebra *a, const Index *x) {
  Terms uniform = {0};
  for (int i = 0; i < x->terms.count; i++) {
    const Term *term = &x->terms.at[i];
    if (!term_varies(term))
      PUSH(a->b, uniform, *term);
    else if (!lane_term(term) || term->coefficient != 1)
      return NULL;
  }
  return uniform.count < x->terms.count ? from_terms(a, uniform) : NULL;
}

static bool needs_block(const Index *x, MlirBlock block) {
  for (int i = 0; i < x->terms.count; i++)
    for (int j = 0; j < MAX_FACTORS && x->terms.at[i].factors[j]; j++) {
      const Atom *atom = x->terms.at[i].factors[j];
      if (atom->kind == QUOTIENT
              ? needs_block(atom->numerator, block) || needs_block(atom->denominator, block)
              : block_of(atom->value).ptr == block.ptr)
        return true;
    }
  return false;
}

void ix_divide_narrowly(Algebra *a) { a->divides_narrowly = true; }
void ix_divide_by_reciprocals(Algebra *a) { a->divides_by_reciprocals = true; }

static bool fits_32_bits(const Index *x) {
  int64_t min = 0;
  int64_t max = 0;
  bounds_of(x, &min, &max);
  return max <= UINT32_MAX;
}

// The product's high half is the quotient or one less.
static MlirValue multiply_by_reciprocal(Algebra *a, const Atom *atom, MlirValue x,
                                        MlirValue divisor) {
  Builder *b = a->b;
  MlirValue reciprocal = ix_value(a, ix_div(a, ix_constant(a, INT64_MAX), atom->denominator));
  reciprocal = broadcast_to(b, s_add(b, reciprocal, reciprocal), lanes_of(x));
  OpSpec product = {"arith.mului_extended", VALUES(x, reciprocal), TYPES(type_of(x), type_of(x))};
  MlirValue quotient = result(build_op(b, product), 1);
  MlirValue is_short = s_compare(b, UGE, s_sub(b, x, s_mul(b, quotient, divisor)), divisor);
  return s_add(b, quotient, s_cast(b, "arith.extui", is_short, int_type(b, 64)));
}

static bool is_invariant(const Algebra *a, const Index *x) {
  MlirBlock block = a->b->cursor.block;
  return op_in_dialect(mlirBlockGetParentOperation(block), "scf") && !needs_block(x, block) &&
         !ix_varies(x);
}

static MlirValue divide(Algebra *a, const Atom *atom, MlirValue x, MlirValue divisor) {
  Builder *b = a->b;
  int64_t known = ix_static(atom->denominator);
  if (a->divides_by_reciprocals && known == DYNAMIC && is_invariant(a, atom->denominator))
    return multiply_by_reciprocal(a, atom, x, divisor);
  if (a->divides_narrowly && known > 0 && (known & (known - 1)) == 0)
    return s_with_int(b, "arith.shrui", x, __builtin_ctzll((uint64_t)known));
  if (!a->divides_narrowly || !fits_32_bits(atom->numerator) || !fits_32_bits(atom->denominator))
    return s_binary(b, "arith.divui", x, divisor);
  x = s_cast(b, "arith.trunci", x, int_type(b, 32));
  divisor = s_cast(b, "arith.trunci", divisor, int_type(b, 32));
  return s_cast(b, "arith.extui", s_binary(b, "arith.divui", x, divisor), int_type(b, 64));
}

// A quotient is built once, outside every loop that it does not depend on. That may be outside a
// loop that never runs because the divisor is zero, which must not trap.
static MlirValue quotient_value(Algebra *a, Atom *atom) {
  if (atom->value.ptr && atom->binding == a->bindings)
    return atom->value;
  Builder *b = a->b;
  Cursor saved = b->cursor;
  for (MlirOperation parent = mlirBlockGetParentOperation(b->cursor.block);
       op_in_dialect(parent, "scf") && !needs_block(atom->numerator, b->cursor.block) &&
       !needs_block(atom->denominator, b->cursor.block);
       parent = mlirBlockGetParentOperation(b->cursor.block))
    b->cursor = (Cursor){mlirOperationGetBlock(parent), parent};
  MlirValue x = ix_value(a, atom->numerator);
  MlirValue divisor = ix_value(a, atom->denominator);
  divisor = s_max(b, divisor, s_int(b, type_of(divisor), 1));
  match_lanes(b, &x, &divisor);
  atom->value = divide(a, atom, x, divisor);
  atom->binding = a->bindings;
  b->cursor = saved;
  return atom->value;
}

static MlirValue term_value(Algebra *a, const Term *term) {
  MlirValue product = s_int(a->b, int_type(a->b, 64), term->coefficient);
  for (int i = MAX_FACTORS - 1; i >= 0; i--) {
    Atom *atom = term->factors[i];
    if (!atom)
      continue;
    MlirValue factor = atom->kind == QUOTIENT ? quotient_value(a, atom) : atom->value;
    match_lanes(a->b, &product, &factor);
    product = s_mul(a->b, product, factor);
  }
  return product;
}

// The terms of outer loops are summed first, so that their sum is invariant, and the constant is
// added last, where it can become the displacement of an address.
MlirValue ix_value(Algebra *a, const Index *x) {
  MlirValue sum = s_int(a->b, int_type(a->b, 64), 0);
  for (int round = 0; round < 3; round++)
    for (int i = 0; i < x->terms.count; i++) {
      const Term *term = &x->terms.at[i];
      if (round != (term_varies(term) ? 2 : !term->factors[0]))
        continue;
      MlirValue value = term_value(a, term);
      match_lanes(a->b, &sum, &value);
      sum = s_add(a->b, sum, value);
    }
  return sum;
}

// Compares in 32 bits, since a mask from wider lanes has to be narrowed again.
static MlirValue lanes_before(Algebra *a, const Index *lane, const Index *count) {
  Builder *b = a->b;
  MlirValue numbers = s_cast(b, "arith.trunci", ix_value(a, lane), int_type(b, 32));
  MlirValue end = ix_value(a, count);
  end = s_max(b, end, s_int(b, type_of(end), 0));
  end = s_min(b, end, s_int(b, type_of(end), lanes_of(numbers)));
  end = s_cast(b, "arith.trunci", end, int_type(b, 32));
  return s_compare(b, LT, numbers, broadcast_to(b, end, lanes_of(numbers)));
}

void ix_assume_interior(Algebra *a, Interior *interior) { a->interior = interior; }

static bool is_known_ahead_of(const Algebra *a, const Index *x, MlirOperation loop) {
  for (MlirBlock block = a->b->cursor.block; !needs_block(x, block);
       block = mlirOperationGetBlock(mlirBlockGetParentOperation(block)))
    if (mlirBlockGetParentOperation(block).ptr == loop.ptr)
      return !ix_varies(x);
  return false;
}

// Whether the position is below an edge. One that is static and in the first half is a start.
static MlirValue assume_side(Algebra *a, const Index *edge) {
  Interior *interior = a->interior;
  int64_t known = ix_static(edge);
  bool starts = known != DYNAMIC && known <= known_or(ix_static(interior->extent), INT64_MAX) / 2;
  PUSH(a->b, *(starts ? &interior->starts : &interior->ends), edge);
  return s_bool(a->b, !starts);
}

MlirValue ix_less(Algebra *a, const Index *x, const Index *y) {
  int64_t x_min = 0;
  int64_t x_max = 0;
  int64_t y_min = 0;
  int64_t y_max = 0;
  bounds_of(x, &x_min, &x_max);
  bounds_of(y, &y_min, &y_max);
  if (x->bound == y || x_max < y_min)
    return s_bool(a->b, true);
  if (x == y || (x_min >= y_max && y_max != UNBOUNDED))
    return s_bool(a->b, false);
  const Index *difference = ix_sub(a, x, y);
  for (int i = 0; i < difference->terms.count; i++) {
    const Atom *lane = lane_term(&difference->terms.at[i]);
    const Index *whole = lane ? whole_steps(a, difference, lane->max + 1) : NULL;
    if (whole && !ix_varies(whole))
      return ix_less(a, whole, ix_constant(a, 0));
  }
  const Index *edge = a->interior ? ix_sub(a, a->interior->position, difference) : NULL;
  if (edge && is_known_ahead_of(a, edge, a->interior->loop))
    return assume_side(a, edge);
  const Index *first = ix_first_lane(a, difference);
  if (first && !ix_varies(y))
    return lanes_before(a, ix_sub(a, difference, first), ix_scale(a, first, -1));
  MlirValue left = ix_value(a, x);
  MlirValue right = ix_value(a, y);
  match_lanes(a->b, &left, &right);
  return s_compare(a->b, LT, left, right);
}

void ix_rebind(Algebra *a, const Index *variable, MlirValue value) {
  variable->terms.at[0].factors[0]->value = value;
  a->bindings++;
}
