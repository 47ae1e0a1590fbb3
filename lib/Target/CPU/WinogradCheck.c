// Finds the results that Winograd's method has spoiled, and sums them again in the plain way.
//
// The method multiplies each input by all the taps around it, and then subtracts the products that
// do not belong. So its rounding errors scale with the largest product, even if that came from a
// huge input under a zero tap, or a huge tap over a zero input. An infinity becomes a NaN.
#include "Target/CPU/Matmul.h"
#include "Target/Codegen/Formula.h"
#include "Target/Host/LlvmOps.h"

#include <math.h>

enum {
  // How many times as large as the partial sums of a result, or as the norm of its true terms, a
  // product may be.
  MAX_CANCELLATION = 64,
  BLOCK_CHANNELS = 16,
  TAPS = FILTER_SIDE * FILTER_SIDE,
};

static MlirValue operand_element(MatmulView *v, int position) {
  return broadcast_to(v->e->b, matmul_operand(v, position).value, v->e->lanes);
}

// Adds the squares of one block of the true terms. The middle tap goes first: it is seldom padding.
static MlirValue add_squares(MatmulView *v, const Index *block, const Index *blocks_per_tap,
                             MlirValue scale, MlirValue squares) {
  Emitter *e = v->e;
  Algebra *a = e->a;
  const Index *side = ix_constant(a, FILTER_SIDE);
  Indices place = ix_split(a, block, INDICES(side, side, blocks_per_tap));
  Ints terms = loops_beside_window(e->b, &v->c);
  MatmulView term_view = *v;
  term_view.loops = (Indices){0};
  APPEND(e->b, term_view.loops, v->loops);
  Indices loops = term_view.loops;
  for (int i = 0; i < 2; i++)
    loops.at[window_loop(&v->c, i)] = ix_mod(a, ix_offset(a, place.at[i], 1), side);
  Loop loop =
      open_loop(e, block_span(e, merged_extent(e, v->extents, terms), place.at[2], BLOCK_CHANNELS),
                VALUES(squares));
  set_loops(&term_view, terms, loop.counter);
  MlirValue input = operand_element(&term_view, 0);
  MlirValue term = s_mul(e->b, s_mul(e->b, input, operand_element(&term_view, 1)), scale);
  return close_loop(e, &loop, VALUES(s_fma(e->b, term, term, loop.carried.at[0]))).at[0];
}

// In which lanes the true terms have a norm of at least `least`, so that a plain sum would round as
// much. That settles a result that is small by chance, for the most part after one block.
static MlirValue terms_reach(MatmulView *v, MlirValue least, MlirValue is_settled) {
  Emitter *e = v->e;
  Builder *b = e->b;
  const Index *blocks_per_tap = ix_ceil_div(
      e->a, merged_extent(e, v->extents, loops_beside_window(b, &v->c)), BLOCK_CHANNELS);
  MlirValue blocks = ix_value(e->a, ix_scale(e->a, blocks_per_tap, TAPS));
  MlirValue one = like(b, least, 1);
  MlirValue scale = s_div(b, one, least);
  MlirValue start = s_select(b, is_settled, one, like(b, least, 0));
  scale = s_select(b, is_settled, like(b, least, 0), scale);
  Control loop = begin_while(b, VALUES(s_i64(b, 0), start));
  MlirValue are_all = reduce_lanes(b, "and", s_compare(b, GE, loop.carried.at[1], one));
  MlirValue has_more = s_compare(b, LT, loop.carried.at[0], blocks);
  begin_do(b, &loop, s_and(b, has_more, s_not(b, are_all)));
  MlirValue block = loop.carried.at[0];
  MlirValue squares =
      add_squares(v, ix_natural(e->a, block), blocks_per_tap, scale, loop.carried.at[1]);
  squares = end_control(b, &loop, VALUES(s_with_int(b, "arith.addi", block, 1), squares)).at[1];
  return s_compare(b, GE, squares, one);
}

static MlirValue least_size(Builder *b, WinogradResult result) {
  return s_mul(b, result.largest_product, like(b, result.sum, 1.0 / MAX_CANCELLATION));
}

static MlirValue has_finite_size(Builder *b, WinogradResult result) {
  return s_compare(b, LT, result.size, like(b, result.sum, INFINITY));
}

MlirValue is_plainly_sound(Builder *b, WinogradResult result) {
  MlirValue is_large = s_compare(b, GE, result.size, least_size(b, result));
  return s_and(b, has_finite_size(b, result), is_large);
}

MlirValue checked_winograd_result(MatmulView *v, WinogradResult result) {
  Emitter *e = v->e;
  Builder *b = e->b;
  MlirValue acc = result.sum;
  MlirValue is_sound = is_plainly_sound(b, result);
  struct Element *elements = e->elements;
  Control doubt = begin_if(b, reduce_lanes(b, "and", is_sound), TYPES(type_of(acc)));
  begin_else(b, &doubt, VALUES(acc));

  is_sound = terms_reach(v, least_size(b, result), is_sound);
  is_sound = s_and(b, has_finite_size(b, result), is_sound);
  Control spoiled = begin_if(b, reduce_lanes(b, "and", is_sound), TYPES(type_of(acc)));
  begin_else(b, &spoiled, VALUES(acc));
  Val zero = {s_float(b, f32_type(b), 0)};
  MlirValue plain = emit_reduction(e, &v->g, v->loops, (Vals){&zero, 1}).at[0].value;
  MlirValue mended = end_control(b, &spoiled, VALUES(s_select(b, is_sound, acc, plain))).at[0];
  e->elements = elements;
  return end_control(b, &doubt, VALUES(mended)).at[0];
}
