// Emits each form of dot instruction, so that its sums are exact for all bytes.
#include "Target/CPU/DotProduct.h"
#include "Dialect/Tallow/Attributes.h"

static const int32_t SIGN_BITS = (int32_t)0x80808080;

DotProduct read_dot_product(Emitter *e, const CpuTarget *target, const Config *config,
                            MlirOperation contraction) {
  Ints facts = attr_ints(e->b, get_attr(contraction, ATTR_DOT));
  int64_t greatest = facts.at[2];
  return (DotProduct){e,
                      find_dot(e->b, target, config->instruction, greatest),
                      find_dot(e->b, target, VPMADDWD, greatest),
                      body_of(contraction),
                      facts.at[0] == 1,
                      facts.at[1],
                      pairs_that_fit(greatest)};
}

// The same bits, as lanes of another width.
static MlirType lanes_type(Builder *b, MlirValue vector, int bits) {
  return vector_type(lanes_of(vector) * bit_width(type_of(vector)) / bits, int_type(b, bits));
}

static MlirValue as_lanes(Builder *b, MlirValue vector, int bits) {
  return build_value(b, "llvm.bitcast", lanes_type(b, vector, bits), VALUES(vector));
}

static MlirValue call_dot(Builder *b, const Dot *dot, int bits, Values operands) {
  Attrs attrs = ATTRS({"intrin", string_attr(b, dot->intrinsic)},
                      {"op_bundle_sizes", dense_i32_attr(b, (Ints){0})});
  return result(build_op(b, (OpSpec){"llvm.call_intrinsic", operands,
                                     TYPES(lanes_type(b, operands.at[0], bits)), attrs,
                                     INTS(operands.count, 0)}),
                0);
}

static MlirValue add_quads(const DotProduct *d, MlirValue sum, MlirValue x, MlirValue y) {
  Builder *b = d->e->b;
  x = as_lanes(b, x, 8);
  return call_dot(b, d->dot, 32, VALUES(sum, x, as_lanes(b, y, 8)));
}

static MlirValue add_by_words(const DotProduct *d, MlirValue sum, MlirValue natural,
                              MlirValue whole) {
  Builder *b = d->e->b;
  natural = as_lanes(b, natural, 16);
  whole = as_lanes(b, whole, 16);
  MlirValue even = s_with_int(b, "arith.shrsi", s_with_int(b, "arith.shli", whole, 8), 8);
  even = call_dot(b, d->dot, 32, VALUES(s_with_int(b, "arith.andi", natural, UINT8_MAX), even));
  MlirValue odd = s_with_int(b, "arith.shrsi", whole, 8);
  odd = call_dot(b, d->dot, 32, VALUES(s_with_int(b, "arith.shrui", natural, 8), odd));
  return s_add(b, s_add(b, sum, even), odd);
}

// Then the instruction takes 128 from each unsigned byte, and an extra row or column of -128 sums
// up what that changes.
static bool flips_signs(const DotProduct *d) {
  return d->dot->form == SIGNED_QUADS && d->greatest > INT8_MAX;
}

int extra_sums(const DotProduct *d, int rows, int columns) {
  return !flips_signs(d) ? 0 : d->has_unsigned_rhs ? rows : columns;
}

// For PAIRS_OF_BYTES, the sum has 16-bit lanes, and may be null.
static MlirValue add_product(const DotProduct *d, MlirValue sum, MlirValue lhs, MlirValue rhs) {
  Emitter *e = d->e;
  Builder *b = e->b;
  MlirValue natural = d->has_unsigned_rhs ? rhs : lhs;
  MlirValue whole = d->has_unsigned_rhs ? lhs : rhs;
  if (d->dot->form == AS_WRITTEN) {
    Vals arguments = LITERAL(Vals, Val, {lhs}, {rhs}, {sum});
    return yielded_by(e, emit_block(e, d->body, arguments, (Indices){0}), d->body).at[0].value;
  }
  if (d->dot->form == PAIRS_OF_WORDS)
    return add_by_words(d, sum, natural, whole);
  if (d->dot->form != PAIRS_OF_BYTES)
    return add_quads(
        d, sum, flips_signs(d) ? s_with_int(b, "arith.xori", natural, SIGN_BITS) : natural, whole);
  natural = as_lanes(b, natural, 8);
  MlirValue pairs = call_dot(b, d->dot, 16, VALUES(natural, as_lanes(b, whole, 8)));
  return sum.ptr ? s_add(b, sum, pairs) : pairs;
}

static void add_to_extra(const DotProduct *d, MlirValue *sum, MlirValue whole) {
  *sum = add_quads(d, *sum, s_int(d->e->b, type_of(whole), SIGN_BITS), whole);
}

static void widen_pending(const DotProduct *d, MlirValue *sum, MlirValue *pairs) {
  Builder *b = d->e->b;
  MlirValue ones = s_int(b, type_of(*pairs), 1);
  *sum = s_add(b, *sum, call_dot(b, d->widening, 32, VALUES(*pairs, ones)));
  *pairs = (MlirValue){0};
}

void add_dot_products(const DotProduct *d, QuadStep step, Values sums, Pending *pending) {
  int count = step.rows * step.rhs.count;
  bool is_narrow = d->dot->form == PAIRS_OF_BYTES;
  if (is_narrow && !pending->sums.count)
    pending->sums = (Values){NEW(d->e->b, MlirValue, count), count};
  bool is_full = is_narrow && ++pending->steps % d->narrow_steps == 0;
  Values own = is_narrow ? pending->sums : sums;
  for (int row = 0; row < step.rows; row++) {
    MlirValue lhs = step.lhs_row(step.data, row);
    for (int column = 0, i = row * step.rhs.count; column < step.rhs.count; column++, i++) {
      own.at[i] = add_product(d, own.at[i], lhs, step.rhs.at[column]);
      if (is_full)
        widen_pending(d, &sums.at[i], &own.at[i]);
    }
    if (flips_signs(d) && d->has_unsigned_rhs)
      add_to_extra(d, &sums.at[count + row], lhs);
  }
  for (int column = 0; flips_signs(d) && !d->has_unsigned_rhs && column < step.rhs.count; column++)
    add_to_extra(d, &sums.at[count + column], step.rhs.at[column]);
}

void add_pending(const DotProduct *d, Values sums, Pending *pending) {
  for (int i = 0; i < pending->sums.count; i++)
    if (pending->sums.at[i].ptr)
      widen_pending(d, &sums.at[i], &pending->sums.at[i]);
}

void settle_sums(const DotProduct *d, Values sums, int rows, int columns) {
  for (int i = 0; flips_signs(d) && i < rows * columns; i++) {
    int extra = rows * columns + (d->has_unsigned_rhs ? i / columns : i % columns);
    sums.at[i] = s_sub(d->e->b, sums.at[i], sums.at[extra]);
  }
}
