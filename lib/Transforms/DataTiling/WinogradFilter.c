// Builds the IR that transforms a filter for Winograd's method.
#include "Analysis/Generate.h"
#include "Support/Scalar.h"
#include "Transforms/DataTiling/Rules.h"

// The element at `place` of the five that three taps spread to.
static MlirValue spread_taps(Builder *b, const MlirValue *taps, MlirValue place) {
  MlirValue ends = s_add(b, taps[0], taps[2]);
  MlirValue half = s_float(b, type_of(ends), 0.5);
  MlirValue sum = s_mul(b, s_add(b, ends, taps[1]), half);
  MlirValue difference = s_mul(b, s_sub(b, ends, taps[1]), half);
  const MlirValue spread[] = {taps[0], sum, taps[1], difference};
  MlirValue element = taps[2];
  for (int i = 0; i < COUNT(spread); i++)
    element = s_select(b, s_compare(b, EQ, place, s_index(b, i)), spread[i], element);
  return element;
}

MlirValue spread_filter(Builder *b, const Generic *g, const Contraction *c) {
  MlirValue filter = g->operands.at[1];
  int y = dim_with(g, 1, window_loop(c, 0));
  int x = dim_with(g, 1, window_loop(c, 1));
  Ints shape = shape_of(b, filter);
  shape.at[y] = shape.at[x] = SPREAD_FILTER_SIDE;
  Generator spread = begin_tensor_generate(b, tensor_type(shape, f32_type(b)), (Values){0});
  Values place = spread.position;
  MlirValue rows[FILTER_SIDE];
  for (int i = 0; i < FILTER_SIDE; i++) {
    MlirValue taps[FILTER_SIDE];
    for (int j = 0; j < FILTER_SIDE; j++) {
      Values at = COPY(b, place);
      at.at[y] = s_index(b, i);
      at.at[x] = s_index(b, j);
      taps[j] = s_cast(b, "arith.extf", read_at(b, filter, at), f64_type(b));
    }
    rows[i] = spread_taps(b, taps, place.at[x]);
  }
  MlirValue element = s_cast(b, "arith.truncf", spread_taps(b, rows, place.at[y]), f32_type(b));
  return end_generate(b, &spread, element);
}

MlirValue plain_filter(Builder *b, const Generic *g, const Contraction *c, MlirValue spread) {
  MlirValue filter = g->operands.at[1];
  Ints offsets = {NEW(b, int64_t, rank_of(filter)), rank_of(filter)};
  Ints strides = {0};
  while (strides.count < offsets.count)
    PUSH(b, strides, 1);
  for (int side = 0; side < 2; side++)
    strides.at[dim_with(g, 1, window_loop(c, side))] = 2;
  Attrs slice = ATTRS({"static_offsets", dense_i64_attr(b, offsets)},
                      {"static_sizes", dense_i64_attr(b, shape_of(b, filter))},
                      {"static_strides", dense_i64_attr(b, strides)});
  return result(build_op(b, (OpSpec){"tensor.extract_slice", VALUES(spread), TYPES(type_of(filter)),
                                     slice, .segments = INTS(1, 0, 0, 0)}),
                0);
}
